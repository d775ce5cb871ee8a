"""What past runs used, by user and program."""

import json
from collections.abc import Iterable

from gpuqueue.model.usage_record import UsageRecord
from gpuqueue.store.database import Connection, insert, rows


async def of_program(db: Connection, uid: int, program: str) -> dict[int, UsageRecord]:
    """By row id, oldest first."""
    sql = "SELECT id, arguments, job, peak, seconds FROM footprints WHERE uid = ? AND program = ? ORDER BY id"
    return {
        number: UsageRecord(tuple(map(tuple, json.loads(arguments))), job, peak, seconds)
        for number, arguments, job, peak, seconds in await rows(db, sql, [uid, program])
    }


async def add(db: Connection, uid: int, program: str, run: UsageRecord) -> int:
    values = {
        "arguments": json.dumps(run.arguments),
        "job": run.job,
        "peak": run.peak,
        "seconds": run.seconds,
    }
    return await insert(db, "footprints", uid=uid, program=program, **values)


async def remove(db: Connection, numbers: Iterable[int], *, and_below: int) -> None:
    sql = "DELETE FROM footprints WHERE id IN (SELECT value FROM json_each(?)) OR id < ?"
    await rows(db, sql, [json.dumps(list(numbers)), and_below])
