"""What jobs wait for: storing it, finding the dependency sets that a change touches, and how their needs stand."""

import json
import time
from collections.abc import Collection, Sequence
from itertools import repeat

from gpuqueue.model.needs import Need, Prospect, Verdict, Wanted
from gpuqueue.model.states import FINISHED, UNFINISHED, WAITING, State
from gpuqueue.store.database import Connection, change, column, rows, value
from gpuqueue.store.selections import IN_LIST, state_in

_UNFINISHED = state_in(UNFINISHED)


def covering(low: str, high: str, *, staged: str | None = "1") -> str:
    """SQL for the rowids of the needs that reach into that range of jobs.

    Many later stages can need one job, so the staged needs have a filter of their own. None leaves them all out.
    """
    overlaps = f"last >= {low} AND first <= {high}"
    sql = f"""SELECT rowid FROM needs WHERE first = last AND NOT staged AND first BETWEEN {low} AND {high}
              UNION ALL SELECT rowid FROM needs WHERE first < last AND NOT staged AND {overlaps}"""
    if staged:
        sql += f" UNION ALL SELECT rowid FROM needs INDEXED BY needs_staged WHERE staged AND {overlaps} AND {staged}"
    return sql


def _one(condition: str) -> str:
    """SQL for one job of the need `n`, found by index however many it spans."""
    return (
        f"(SELECT id FROM jobs INDEXED BY jobs_by_state WHERE id BETWEEN n.first AND n.last AND {condition})"
    )


_IS_READY = "(SELECT ready AND stop IS NULL FROM attempts WHERE job = jobs.id AND number = jobs.attempts)"
_DISMISSED = "state IN ('succeeded', 'cancelled') AND reason = 'finished'"
_PROSPECTS = f"""
    SELECT wanted, staged,
        min(CASE wanted WHEN 'start' THEN {_one(state_in(WAITING))}
            WHEN 'ready' THEN coalesce({_one(f"{_UNFINISHED} AND NOT (state = 'running' AND {_IS_READY})")},
                                       {_one(_DISMISSED)})
            ELSE {_one(_UNFINISHED)} END),
        min(coalesce({_one("state = 'failed'")},
                     {_one("state = 'cancelled' AND (staged OR reason = 'cancelled')")})),
        min(lost),
        min({_one("state = 'cancelled' AND reason = 'dependency'")}),
        min(CASE wanted WHEN 'ready' THEN {_one("state = 'succeeded' AND reason != 'finished'")} END),
        min(CASE wanted WHEN 'pass' THEN {_one("state = 'succeeded' AND reason = 'guard'")} END)
    FROM needs n WHERE gate = ? GROUP BY wanted, staged"""


async def add(db: Connection, batch: int, dependency_sets: Sequence[Sequence[Need]], first_job: int) -> range:
    """Returns their ids. One that needs only jobs of its own batch is known to wait, and is not stale."""
    first = (await value(db, "SELECT max(id) FROM gates") or 0) + 1
    ids = range(first, first + len(dependency_sets))
    stale = (
        time.time_ns() * any(not first_job <= n.first <= n.last for n in needs) for needs in dependency_sets
    )
    await db.sqlite.executemany(
        "INSERT INTO gates (id, stale, batch) VALUES (?, ?, ?)", zip(ids, stale, repeat(batch))
    )
    await db.sqlite.executemany(
        "INSERT INTO needs (gate, first, last, wanted, name, evidence, staged) VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            (dependency_set, n.first, n.last, n.on.value, n.name, n.evidence, n.staged)
            for dependency_set, needs in zip(ids, dependency_sets, strict=True)
            for n in needs
        ),
    )
    return ids


async def touch(db: Connection, jobs: Sequence[int], state: State | None = None) -> bool:
    """Marks as stale these jobs' own sets, and the sets that their new state may change. True if there are any."""
    all_ended = f"{_one(_UNFINISHED)} IS NULL"
    cares, staged = "1", None
    if state is State.RUNNING:
        cares = "wanted = 'start'"
    elif state in WAITING:
        staged = "(SELECT verdict FROM gates WHERE id = gate) != 'waiting'"
    elif state in FINISHED:
        cares = f"(NOT staged OR {all_ended})"
        if state is State.SUCCEEDED:
            cares = f"(wanted = 'ready' OR {all_ended})"
        # A need that reaches as far as the next unfinished job is still waiting.
        ahead = " UNION ALL ".join(
            f"SELECT min(id) AS id FROM jobs INDEXED BY jobs_by_state WHERE state = '{each.value}' AND id > ?2"
            for each in UNFINISHED
        )
        staged = f"last < (SELECT coalesce(min(id), 9e18) FROM ({ahead}))"
    needing = covering("?1", "?2", staged=staged)
    sql = f"""UPDATE gates SET stale = ?4 WHERE NOT stale AND id IN (
                  SELECT gate FROM needs n WHERE rowid IN ({needing}) AND {cares}
                  UNION ALL SELECT gate FROM jobs WHERE id IN (SELECT value FROM json_each(?3)))"""
    return await change(db, sql, [min(jobs), max(jobs), json.dumps(jobs), time.time_ns()]) > 0


async def note_losses(db: Connection, pruned: Sequence[int]) -> None:
    """Or a job that has been pruned would pass for one that did what was wanted of it."""
    sql = f"""UPDATE needs SET lost = ?1 WHERE rowid IN ({covering("?1", "?1", staged=None)})
              AND (wanted = 'ready' OR (
                  SELECT state = 'failed' OR reason = 'cancelled' OR (reason = 'guard' AND wanted = 'pass')
                      OR (state = 'cancelled' AND wanted IN ('success', 'pass'))
                  FROM jobs WHERE id = ?1))"""
    await db.sqlite.executemany(sql, [(job,) for job in pruned])


async def stale_among(db: Connection, dependency_sets: Collection[int]) -> set[int]:
    sql = f"SELECT id FROM gates WHERE +stale AND id {IN_LIST}"
    return set(await column(db, sql, [json.dumps(list(dependency_sets))])) if dependency_sets else set()


async def stale(db: Connection) -> tuple[int, Verdict] | None:
    found = await rows(
        db, "SELECT id, verdict FROM gates INDEXED BY gates_stale WHERE stale ORDER BY stale LIMIT 1"
    )
    return (found[0][0], Verdict(found[0][1])) if found else None


async def prospects(db: Connection, dependency_set: int) -> list[Prospect]:
    return [Prospect(Wanted(on), *jobs) for on, *jobs in await rows(db, _PROSPECTS, [dependency_set])]


async def settle(db: Connection, dependency_set: int, before: Verdict, verdict: Verdict, now: float) -> None:
    await rows(db, "UPDATE gates SET verdict = ?, stale = 0 WHERE id = ?", [verdict.value, dependency_set])
    if (verdict is Verdict.OPEN) != (before is Verdict.OPEN):
        sql = "UPDATE jobs SET blocked = ?, ready_at = ? WHERE gate = ?"
        await rows(db, sql, [verdict is not Verdict.OPEN, now, dependency_set])


async def queued(db: Connection, dependency_set: int) -> list[int]:
    return await column(db, "SELECT id FROM jobs WHERE gate = ? AND state = 'queued'", [dependency_set])


async def turned_away(db: Connection, dependency_set: int) -> list[int]:
    sql = "SELECT id FROM jobs WHERE gate = ? AND state IN ('failed', 'cancelled') AND reason = 'dependency'"
    return await column(db, sql, [dependency_set])


async def needs(db: Connection, dependency_set: int) -> list[Need]:
    sql = "SELECT first, last, wanted, name, evidence, staged FROM needs WHERE gate = ? ORDER BY rowid"
    return [
        Need(first, last, Wanted(on), *rest)
        for first, last, on, *rest in await rows(db, sql, [dependency_set])
    ]


async def unfinished_stages(db: Connection, dependency_set: int) -> list[int]:
    """The jobs of earlier stages that the dependency set is waiting for."""
    sql = f"""SELECT id FROM needs n CROSS JOIN jobs INDEXED BY jobs_by_state
              WHERE n.gate = ? AND staged AND id BETWEEN first AND last AND {_UNFINISHED}"""
    return await column(db, sql, [dependency_set])


async def services(db: Connection, dependency_set: int) -> list[Need]:
    return [need for need in await needs(db, dependency_set) if need.on is Wanted.READY]


async def services_to_change(db: Connection, dependency_set: int) -> tuple[list[int], list[int], list[int]]:
    """Of the set's services: the running and the waiting ones that nobody needs, and the dismissed that it does."""
    of_set = (
        "FROM needs n JOIN jobs s ON s.id BETWEEN n.first AND n.last WHERE n.gate = ?1 AND n.wanted = 'ready'"
    )
    # Held jobs keep no service running, for they may never be released; but it may stay held with them.
    has_jobs = """EXISTS (SELECT 1 FROM jobs WHERE gate = {}
                          AND state IN ('queued', 'running', CASE s.state WHEN 'held' THEN 'held' END))"""
    needed = f"""EXISTS (SELECT 1 FROM needs other WHERE other.rowid IN ({covering("s.id", "s.id", staged=None)})
                         AND other.wanted = 'ready' AND {has_jobs.format("other.gate")})"""
    sql = f"""SELECT DISTINCT s.id, s.state {of_set}
              AND CASE WHEN {has_jobs.format("?1")} THEN +s.{_DISMISSED} ELSE +s.{_UNFINISHED} AND NOT {needed} END"""
    found = await rows(db, sql, [dependency_set])
    running, waiting, dismissed = (
        [job for job, state in found if state in states]
        for states in (("running",), ("queued", "held"), ("succeeded", "cancelled"))
    )
    return running, waiting, dismissed
