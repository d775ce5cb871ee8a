"""Finding attempts."""

from gpuqueue.model.job import Attempt
from gpuqueue.model.selection import Selection
from gpuqueue.model.states import Reason
from gpuqueue.store.database import Connection, rows
from gpuqueue.store.rows import ATTEMPT_COLUMNS, to_attempt
from gpuqueue.store.selections import condition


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
