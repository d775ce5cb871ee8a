"""Attempts, from being committed to having ended."""

from gpuqueue.model.job import Attempt, Grant, Job, Outcome, Usage
from gpuqueue.model.selection import Selection
from gpuqueue.model.states import Reason, State
from gpuqueue.store import gates, jobs
from gpuqueue.store.database import Connection, change, insert, rows
from gpuqueue.store.rows import ATTEMPT_COLUMNS, encode, to_attempt
from gpuqueue.store.selections import condition


async def begin(db: Connection, job: Job, grant: Grant, boot_id: str, tag: int, now: float) -> Attempt:
    number = job.attempt.number + 1 if job.attempt else 1
    await jobs.move(db, [job.id], State.RUNNING, None, now)
    await jobs.update(db, [job.id], attempts=number)
    row = {"job": job.id, "number": number, "boot_id": boot_id, "tag": tag, "started_at": now}
    attempt = await insert(db, "attempts", granted=encode(grant), usage=encode(Usage()), **row)
    return Attempt(attempt, job.id, number, grant, boot_id, tag, now)


async def undo(db: Connection, attempt: Attempt, now: float) -> None:
    """For one that never ran: its job is as if it had not been chosen, unless it was cancelled meanwhile."""
    await rows(db, "DELETE FROM attempts WHERE id = ?", [attempt.id])
    await jobs.update(db, [attempt.job], attempts=attempt.number - 1)
    if attempt.stop is Reason.CANCELLED:
        await jobs.move(db, [attempt.job], State.CANCELLED, Reason.CANCELLED, now)
    else:
        await jobs.move(db, [attempt.job], State.QUEUED, None, now)


async def save_usage(db: Connection, attempt: int, usage: Usage) -> None:
    await rows(db, "UPDATE attempts SET usage = ? WHERE id = ?", [encode(usage), attempt])


async def set_ready(db: Connection, attempt: Attempt) -> None:
    await rows(db, "UPDATE attempts SET ready = ? WHERE id = ?", [attempt.ready, attempt.id])
    await gates.touch(db, [attempt.job])


async def finish(db: Connection, attempt: int, usage: Usage, outcome: Outcome) -> None:
    await rows(
        db,
        """UPDATE attempts SET usage = ?, reason = ?, finished_at = ?, exit_code = ?, detail = ?, last_line = ?
           WHERE id = ?""",
        [
            encode(usage),
            outcome.reason.value,
            outcome.at,
            outcome.exit_code,
            outcome.detail,
            outcome.last_line,
            attempt,
        ],
    )


async def order_stop(db: Connection, job: int, reason: Reason) -> None:
    """Only a cancel overrules an earlier reason."""
    sql = "UPDATE attempts SET stop = ?1 WHERE job = ?2 AND finished_at IS NULL AND (stop IS NULL OR ?1 = 'cancelled')"
    if await change(db, sql, [reason.value, job]):
        await gates.touch(db, [job])  # a service that is stopping is not ready


async def stopping(db: Connection) -> dict[int, Reason]:
    """The jobs whose running attempt is to be ended, and why."""
    sql = "SELECT job, stop FROM attempts WHERE finished_at IS NULL AND stop IS NOT NULL"
    return {job: Reason(stop) for job, stop in await rows(db, sql)}


async def find(db: Connection, selection: Selection, *, after: int = 0, limit: int = -1) -> list[Attempt]:
    """In the order in which they started."""
    where, parameters = condition(selection)
    # Someone who follows a large batch asks again and again for the few newest.
    tables = "attempts a CROSS JOIN jobs j" if after else "jobs j CROSS JOIN attempts a"
    sql = f"SELECT {ATTEMPT_COLUMNS} FROM {tables} WHERE a.job = j.id AND {where} AND a.id > ? ORDER BY a.id LIMIT ?"
    return [to_attempt(row) for row in await rows(db, sql, [*parameters, after, limit])]
