"""The queue's order: which jobs could start next, and what stands before a given one."""

import json
from collections.abc import Collection, Sequence

from gpuqueue.model.job import Job
from gpuqueue.model.states import WAITING
from gpuqueue.store.database import Connection, column, rows, value
from gpuqueue.store.rows import JOB_COLUMNS, JOB_JOINS, to_job
from gpuqueue.store.selections import IN_LIST, state_in

_READY = "jobs INDEXED BY jobs_ready WHERE state = 'queued' AND not_before IS NULL AND blocked = 0"
_DELAYED = "INDEXED BY jobs_delayed {} WHERE state = 'queued' AND not_before IS NOT NULL"


_ACTIVE = f"""active(lane) AS (
    SELECT min(lane) FROM {_READY}
    UNION ALL
    SELECT (SELECT min(lane) FROM {_READY} AND lane > active.lane) FROM active WHERE lane IS NOT NULL)"""
_FIRST = f"""SELECT id FROM {_READY} AND lane = head.id
             ORDER BY priority DESC, batch, turn, id"""
# So that one user's thousands of lanes do not slow everybody's jobs, a pass takes the first page of them,
# and each of the other pages in turn.
_DEEP_LANES, _PAGE = 16, 64
_HEADS = f"""
    WITH RECURSIVE {_ACTIVE},
    ranked AS (
        SELECT head.id, head.batch, j.id AS first, count(*) OVER (PARTITION BY head.uid) AS lanes,
               row_number() OVER (PARTITION BY head.uid ORDER BY j.priority DESC, j.batch, j.turn, j.id) AS place
        FROM active CROSS JOIN lanes head ON head.id = active.lane CROSS JOIN jobs j ON j.id = ({_FIRST} LIMIT 1)
        WHERE json_extract(head.request, '$.slurm') IS NOT 1)
    SELECT {JOB_COLUMNS} FROM ranked head
    CROSS JOIN jobs j ON j.id IN (
        SELECT head.first UNION SELECT id FROM ({_FIRST} LIMIT ?1) WHERE head.place <= {_DEEP_LANES})
    {JOB_JOINS} WHERE (head.place - 1) / {_PAGE} IN (0, 1 + ?2 % max(1, (head.lanes - 1) / {_PAGE}))"""


async def heads(db: Connection, depth: int, turn: int = 0) -> list[Job]:
    """The first jobs of each lane of this machine, in the order in which one user's go."""
    return sorted(map(to_job, await rows(db, _HEADS, [depth, turn])), key=lambda job: job.order)


async def crews(db: Connection, gangs: Collection[int]) -> list[Job]:
    """Of each gang's waiting jobs: every service, and of each kind of client a blocked one and a free one."""
    waiting = f"jobs INDEXED BY jobs_by_gang WHERE gang {IN_LIST} AND {state_in(WAITING)}"
    sql = f"""SELECT {JOB_COLUMNS} FROM jobs j {JOB_JOINS} WHERE j.id IN (
                  SELECT min(id) FROM {waiting} GROUP BY gang, state, lane, blocked,
                      id * (SELECT json_extract(request, '$.service') FROM lanes WHERE lanes.id = lane))"""
    return [to_job(row) for row in await rows(db, sql, [json.dumps(list(gangs))])] if gangs else []


async def turned_away_after(db: Connection, jobs: Sequence[int]) -> list[int]:
    """The jobs in later stages of these jobs' lists that a failure kept from running."""
    sql = f"""SELECT j.id FROM (SELECT batch, min(stage) AS stage FROM jobs WHERE id {IN_LIST} GROUP BY batch) first
              CROSS JOIN jobs j ON j.batch = first.batch AND j.state = 'failed' AND j.stage > first.stage
              WHERE j.reason = 'dependency'"""
    return await column(db, sql, [json.dumps(jobs)])


async def count_lanes(db: Connection, uid: int) -> int:
    """Those with a queued job, whether it is ready, delayed or blocked."""
    sql = f"""WITH RECURSIVE {_ACTIVE} SELECT count(*) FROM lanes WHERE +uid = ?
              AND id IN (SELECT lane FROM active UNION SELECT lane FROM jobs {_DELAYED.format("")}
                         UNION SELECT lane FROM jobs INDEXED BY jobs_blocked WHERE state = 'queued' AND blocked = 1)"""
    return int(await value(db, sql, [uid]))


async def end_delays(db: Connection, now: float) -> float | None:
    """Lets in the jobs whose --begin or back-off has passed, and returns when the next one's will."""
    earliest = f"SELECT min(not_before) FROM jobs {_DELAYED.format('')}"
    due: float | None = await value(db, earliest)
    if due is not None and due <= now:
        change = "SET ready_at = not_before, not_before = NULL, reason = NULL"
        await rows(db, f"UPDATE jobs {_DELAYED.format(change)} AND not_before <= ?", [now])
        due = await value(db, earliest)
    return due


async def other_programs_above(db: Connection, job: Job, unfinished_at: float) -> list[int]:
    """The earlier jobs of its list that run another program, and had not ended at that moment."""
    sql = "SELECT id FROM jobs WHERE id BETWEEN ? AND ? AND program != ? AND coalesce(finished_at > ?, 1)"
    return await column(db, sql, [job.first_of_batch, job.id, job.program, unfinished_at])


async def count_ahead(db: Connection, job: Job) -> int:
    """Of its owner's jobs."""
    sql = f"""SELECT count(*) FROM {_READY} AND lane IN (SELECT id FROM lanes WHERE uid = ?)
              AND (-priority, batch, turn, id) < (?, ?, ?, ?)"""
    return int(await value(db, sql, [job.uid, *job.order]))


async def steps_done_after(db: Connection, jobs: Sequence[int]) -> list[int]:
    """The lines of the jobs without GPUs that have succeeded, in later stages of these jobs' lists."""
    sql = f"""SELECT j.line FROM (SELECT batch, min(stage) AS stage FROM jobs WHERE id {IN_LIST} GROUP BY batch) first
              CROSS JOIN jobs j ON j.batch = first.batch AND j.state = 'succeeded' AND j.stage > first.stage
              CROSS JOIN lanes l ON l.id = j.lane WHERE json_extract(l.request, '$.gpus') = 0 AND j.line"""
    return await column(db, sql, [json.dumps(jobs)])
