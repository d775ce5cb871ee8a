"""The queue's order: which jobs could start next, and what stands before a given one."""

import json
from collections.abc import Sequence

from gpuqueue.model.job import Job
from gpuqueue.store.database import Connection, column, rows, value
from gpuqueue.store.rows import JOB_COLUMNS, JOB_JOINS, to_job
from gpuqueue.store.selections import IN_LIST

_READY = "jobs INDEXED BY jobs_ready WHERE state = 'queued' AND not_before IS NULL"
_DELAYED = "INDEXED BY jobs_delayed {} WHERE state = 'queued' AND not_before IS NOT NULL"


def _open_stage(batch: str) -> str:
    """SQL for the lowest stage of that batch with an unfinished job; three index lookups, however large it is."""
    lowest = " UNION ALL ".join(
        f"SELECT min(stage) AS stage FROM jobs WHERE batch = {batch} AND state = '{state}'"
        for state in ("queued", "held", "running")
    )
    return f"coalesce((SELECT min(stage) FROM ({lowest})), 0)"


_HEADS = f"""
    WITH RECURSIVE active(lane) AS (
        SELECT min(lane) FROM {_READY}
        UNION ALL
        SELECT (SELECT min(lane) FROM {_READY} AND lane > active.lane) FROM active WHERE lane IS NOT NULL)
    SELECT {JOB_COLUMNS} FROM active
    CROSS JOIN lanes head ON head.id = active.lane
    CROSS JOIN jobs j ON j.id IN (
        SELECT id FROM {_READY} AND lane = head.id AND stage = {_open_stage("head.batch")}
        ORDER BY priority DESC, batch, turn, id LIMIT ?)
    {JOB_JOINS}"""


async def heads(db: Connection, depth: int) -> list[Job]:
    """The first jobs of each lane, in the order in which they go."""
    return sorted(map(to_job, await rows(db, _HEADS, [depth])), key=lambda job: job.order)


async def end_delays(db: Connection, now: float) -> float | None:
    """Lets in the jobs whose --begin or back-off has passed, and returns when the next one's will."""
    earliest = f"SELECT min(not_before) FROM jobs {_DELAYED.format('')}"
    due: float | None = await value(db, earliest)
    if due is not None and due <= now:
        update = f"UPDATE jobs {_DELAYED.format('SET not_before = NULL, reason = NULL')} AND not_before <= ?"
        await rows(db, update, [now])
        due = await value(db, earliest)
    return due


async def unfinished_before(db: Connection, job: Job) -> list[int]:
    sql = "SELECT id FROM jobs WHERE batch = ? AND state IN ('queued', 'held', 'running') AND stage < ?"
    return await column(db, sql, [job.batch, job.stage])


async def failure_before(db: Connection, job: Job) -> int | None:
    sql = "SELECT id FROM jobs WHERE batch = ? AND state IN ('failed', 'cancelled') AND stage < ? LIMIT 1"
    found: int | None = await value(db, sql, [job.batch, job.stage])
    return found


async def count_ahead(db: Connection, job: Job) -> int:
    sql = f"SELECT count(*) FROM {_READY} AND (-priority, batch, turn, id) < (?, ?, ?, ?)"
    return int(await value(db, sql, job.order))


async def steps_done_after(db: Connection, jobs: Sequence[int]) -> list[int]:
    """The lines of the jobs without GPUs that have succeeded, in later stages of these jobs' lists."""
    sql = f"""SELECT j.line FROM (SELECT batch, min(stage) AS stage FROM jobs WHERE id {IN_LIST} GROUP BY batch) first
              CROSS JOIN jobs j ON j.batch = first.batch AND j.state = 'succeeded' AND j.stage > first.stage
              CROSS JOIN lanes l ON l.id = j.lane WHERE json_extract(l.request, '$.gpus') = 0 AND j.line"""
    return await column(db, sql, [json.dumps(jobs)])
