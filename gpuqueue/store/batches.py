"""Storing a batch, and what its jobs have in common."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from gpuqueue.model.batch import NewBatch, NewJob, Receipt, Terms
from gpuqueue.model.job import Job, Launch
from gpuqueue.model.request import Request
from gpuqueue.model.states import UNFINISHED, Reason, State
from gpuqueue.store import dependency_sets
from gpuqueue.store.database import Connection, column, insert, insert_many, rows, value
from gpuqueue.store.rows import encode, encode_request
from gpuqueue.store.selections import IN_LIST, state_in


async def add(db: Connection, batch: NewBatch, receipt: Receipt | None, now: float) -> tuple[int, range]:
    """Returns its id, and its jobs', which are consecutive."""
    first = (await value(db, "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'") or 0) + 1
    number = await insert(
        db,
        "batches",
        uid=batch.caller.uid,
        user=batch.caller.name,
        name=batch.name,
        cwd=batch.cwd,
        first_job=first,
        given=json.dumps(batch.given),
        umask=batch.umask,
        ulimits=json.dumps(batch.ulimits),
        hard_ulimits=json.dumps(batch.caller.limits),
        max_workers=batch.max_workers,
        submitted_at=now,
        idempotency_key=receipt and receipt.key,
        request_digest=receipt and receipt.digest,
        streak=None if batch.keep_going else 0,
        environment=json.dumps(batch.env),
    )
    if batch.setups:
        await db.sqlite.executemany(
            "INSERT INTO setups VALUES (?, ?, ?, ?)",
            ((number, step, setup.parent, setup.text) for step, setup in enumerate(batch.setups)),
        )
    if batch.notify:
        await insert(db, "notifiers", batch=number, uid=batch.caller.uid, command=batch.notify)
    await _add_jobs(db, batch, number, first)
    held = sum(job.terms.held for job in batch.jobs)
    await insert(db, "tallies", batch=number, queued=len(batch.jobs) - held, held=held)
    return number, range(first, first + len(batch.jobs))


async def _add_jobs(db: Connection, batch: NewBatch, number: int, first: int) -> None:
    apart = batch.max_workers or any(job.gang is not None for job in batch.jobs)
    request_classes = {terms.request: 0 for terms in dict.fromkeys(job.terms for job in batch.jobs)}
    for request in request_classes:
        request_classes[request] = await request_class_for(
            db, batch.caller.uid, number if apart else 0, request
        )
    waits = list({(job.needs, job.after): None for job in batch.jobs if job.needs or job.after})
    by_id = [
        [*(replace(n, first=first + n.first, last=first + n.last) for n in own), *after]
        for own, after in waits
    ]
    set_of = (
        dict(zip(waits, await dependency_sets.add(db, number, by_id, first), strict=True)) if waits else {}
    )

    @cache
    def shared(terms: Terms) -> tuple[object, ...]:
        state = State.HELD if terms.held else State.QUEUED
        reason = Reason.HOLD.value if terms.held else terms.not_before and Reason.BEGIN.value
        order = (terms.priority, batch.caller.admin, terms.not_before)
        return (
            number,
            request_classes[terms.request],
            state.value,
            reason,
            *order,
            terms.name,
            terms.cwd,
            terms.env and json.dumps(terms.env),
        )

    def row(job: NewJob) -> tuple[object, ...]:
        e, dependency_set = job.entry, set_of.get((job.needs, job.after))
        links = (
            dependency_set,
            dependency_set is not None,
            None if job.gang is None else first + job.gang,
            e.extras and encode(e.extras),
        )
        return (
            *shared(job.terms),
            job.turn,
            job.identity,
            job.expanded,
            *links,
            e.stage,
            e.needs_success,
            e.line,
            e.setup,
            e.program,
            e.command,
        )

    columns = """batch, lane, state, reason, priority, overrides, not_before, name, cwd, environment,
                 turn, identity, expanded, gate, blocked, gang, extras, stage, needs_success, line, setup,
                 program, command"""
    await insert_many(db, "jobs", columns.split(","), map(row, batch.jobs))


async def request_class_for(db: Connection, uid: int, batch: int, request: Request) -> int:
    key = {"uid": uid, "batch": batch, "request": encode_request(request)}
    found = await value(
        db, "SELECT id FROM lanes WHERE uid = ? AND batch = ? AND request = ?", [*key.values()]
    )
    return int(found or await insert(db, "lanes", **key))


async def find_receipt(db: Connection, uid: int, key: str) -> tuple[int, Receipt] | None:
    found = await rows(
        db, "SELECT id, request_digest FROM batches WHERE uid = ? AND idempotency_key = ?", [uid, key]
    )
    return (found[0][0], Receipt(key, found[0][1])) if found else None


async def ids_of(db: Connection, batch: int) -> range:
    """They are consecutive, since a batch is stored in one transaction."""
    [(first, last)] = await rows(db, "SELECT min(id), max(id) FROM jobs WHERE batch = ?", [batch])
    return range(first, last + 1)


async def successes(db: Connection, identities: Iterable[int]) -> dict[int, list[str | None]]:
    """By identity, the `log_copy` of each, with the newest last."""
    sql = f"""SELECT identity, json_extract(extras, '$.log_copy') FROM jobs INDEXED BY jobs_done
              WHERE state = 'succeeded' AND identity {IN_LIST} ORDER BY +id"""
    found: dict[int, list[str | None]] = {}
    for identity, log in await rows(db, sql, [json.dumps(list(identities))]):
        found.setdefault(identity, []).append(log)
    return found


async def unfinished(db: Connection, identities: Iterable[int]) -> dict[int, list[tuple[int, str | None]]]:
    """By identity, the id and the `log_copy` of each, with the oldest last. Not those that are being cancelled."""
    sql = f"""SELECT identity, id, json_extract(extras, '$.log_copy') FROM jobs j INDEXED BY jobs_by_state
              WHERE {state_in(UNFINISHED)} AND identity {IN_LIST} AND NOT EXISTS (
                  SELECT 1 FROM attempts WHERE job = j.id AND finished_at IS NULL AND stop = 'cancelled')
              ORDER BY +id DESC"""
    found: dict[int, list[tuple[int, str | None]]] = {}
    for identity, job, log in await rows(db, sql, [json.dumps(list(identities))]):
        found.setdefault(identity, []).append((job, log))
    return found


async def launch_of(db: Connection, job: Job) -> Launch:
    [(umask, soft, hard, inherited, own, step)] = await rows(
        db,
        """SELECT b.umask, b.ulimits, b.hard_ulimits, b.environment, j.environment, j.setup
           FROM jobs j JOIN batches b ON b.id = j.batch WHERE j.id = ?""",
        [job.id],
    )
    chain = """WITH RECURSIVE chain(step, parent, text) AS (
                   SELECT step, parent, text FROM setups WHERE batch = ?1 AND step = ?2
                   UNION ALL
                   SELECT s.step, s.parent, s.text FROM chain JOIN setups s ON s.batch = ?1 AND s.step = chain.parent)
               SELECT text FROM chain ORDER BY step"""
    setup = [] if step is None else await column(db, chain, [job.batch, step])
    env = json.loads(inherited) | json.loads(own or "{}")
    return Launch(
        job.uid,
        "\n".join(setup),
        job.command,
        job.expanded,
        job.cwd,
        env,
        umask,
        json.loads(soft),
        json.loads(hard),
    )


async def given_variables(db: Connection, job: Job) -> set[str]:
    """The names of those that were set for it with --env, and not inherited."""
    [(common, own)] = await rows(
        db,
        "SELECT b.given, j.environment FROM jobs j JOIN batches b ON b.id = j.batch WHERE j.id = ?",
        [job.id],
    )
    return {*json.loads(common), *json.loads(own or "{}")}


async def extend_streak(db: Connection, batch: int, failure: str | None) -> int:
    """How many of the batch's first jobs have now failed in this same way; 0 once any has not."""
    await rows(
        db,
        """UPDATE batches SET streak_of = ?2,
               streak = CASE WHEN ?2 IS NOT NULL AND (streak = 0 OR streak_of = ?2) THEN streak + 1 END
           WHERE id = ?1 AND streak IS NOT NULL""",
        [batch, failure],
    )
    return (failure is not None and await value(db, "SELECT streak FROM batches WHERE id = ?", [batch])) or 0


async def keep_going(db: Connection, batch: int) -> None:
    await rows(db, "UPDATE batches SET streak = NULL WHERE id = ?", [batch])


async def set_max_workers(db: Connection, batch: int, limit: int) -> None:
    await rows(db, "UPDATE batches SET max_workers = ? WHERE id = ?", [limit, batch])
    await rows(
        db,
        """INSERT OR IGNORE INTO lanes (uid, batch, request)
           SELECT uid, ?1, request FROM lanes WHERE id IN (SELECT lane FROM jobs WHERE batch = ?1)""",
        [batch],
    )
    await rows(
        db,
        """UPDATE jobs SET lane = (SELECT own.id FROM lanes old JOIN lanes own USING (uid, request)
                                   WHERE old.id = jobs.lane AND own.batch = ?1)
           WHERE batch = ?1""",
        [batch],
    )
