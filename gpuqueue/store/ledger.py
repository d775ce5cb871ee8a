"""Who has used what: each attempt's bill, and each user's decayed sum."""

import json
from collections.abc import Sequence
from dataclasses import astuple, fields

from gpuqueue.model.accounts import Bill, Total
from gpuqueue.store.database import Connection, rows

_COLUMNS = [field.name for field in fields(Bill)]
_JOB = _COLUMNS.index("job")
_GIVEN = ", ".join(f"json_extract(value, '$[{place}]')" for place in range(len(_COLUMNS)))


async def add(db: Connection, bill: Bill) -> None:
    places = ", ".join("?" * len(_COLUMNS))
    await rows(db, f"INSERT INTO ledger ({', '.join(_COLUMNS)}) VALUES ({places})", astuple(bill))


async def set_consumption(db: Connection, uid: int, seconds: float, at: float) -> None:
    await rows(db, "INSERT OR REPLACE INTO consumption VALUES (?, ?, ?)", [uid, seconds, at])


async def consumption(db: Connection) -> dict[int, tuple[float, float]]:
    """By uid: GPU-seconds, and the moment up to which they have been decayed."""
    return {
        uid: (seconds, at) for uid, seconds, at in await rows(db, "SELECT uid, seconds, at FROM consumption")
    }


async def totals(db: Connection, since: float, running: Sequence[Bill]) -> list[Total]:
    """An attempt counts with the part of it that came after `since`; its wait, only if it started after."""
    sql = f"""
        WITH bills AS (
            SELECT {", ".join(_COLUMNS)} FROM ledger WHERE finished_at > ?1
            UNION ALL SELECT {_GIVEN} FROM json_each(?2)
            -- One that has ended meanwhile is in the ledger already.
            WHERE (SELECT state FROM jobs WHERE jobs.id = json_extract(value, '$[{_JOB}]')) = 'running'),
        spans AS (SELECT *, max(0, finished_at - max(started_at, ?1)) AS seconds FROM bills)
        SELECT user, batch, name, count(DISTINCT job), total(gpus * seconds), total(waited * (started_at >= ?1)),
               total(held * seconds * (used IS NOT NULL)), total(used * seconds)
        FROM spans GROUP BY batch ORDER BY batch"""
    return [
        Total(*row) for row in await rows(db, sql, [since, json.dumps([astuple(bill) for bill in running])])
    ]
