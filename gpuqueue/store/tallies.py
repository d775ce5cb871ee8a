"""Counts and averages over a selection of jobs, for summaries."""

from gpuqueue.model.batch import Tally
from gpuqueue.model.selection import Selection
from gpuqueue.model.states import State
from gpuqueue.store.database import Connection, column, rows, value
from gpuqueue.store.gates import covering
from gpuqueue.store.selections import condition


async def by_batch(db: Connection, selection: Selection) -> list[Tally]:
    where, parameters = condition(selection)
    sql = f"""SELECT batch, (SELECT name FROM batches WHERE id = batch), state, count(*) FROM jobs j
              WHERE {where} GROUP BY batch, state ORDER BY batch"""
    counts: dict[tuple[int, str], dict[State, int]] = {}
    for batch, name, state, count in await rows(db, sql, parameters):
        counts.setdefault((batch, name), dict.fromkeys(State, 0))[State(state)] = count
    return [Tally(batch, name, states) for (batch, name), states in counts.items()]


async def is_settled(db: Connection, selection: Selection) -> bool:
    """Nothing runs, and whatever is queued stands behind a held job."""
    where, parameters = condition(selection)
    behind_held = (
        "EXISTS (SELECT 1 FROM jobs h WHERE h.batch = j.batch AND h.state = 'held' AND h.stage < j.stage)"
    )
    moving = f"""SELECT 1 FROM jobs j WHERE {where} AND j.state IN ('running', 'queued') AND (j.state = 'running'
                 OR NOT {behind_held} AND {{}}) LIMIT 1"""
    if await value(db, moving.format("NOT j.blocked"), parameters):
        return False
    # Only now, since this can be slow: the gates behind a held job, and those behind them.
    needing = f"CROSS JOIN needs n ON n.rowid IN ({covering('h.id', 'h.id')})"
    stuck = f"""(j.gate IS NULL OR j.gate NOT IN (WITH RECURSIVE stuck(gate) AS (
                    SELECT n.gate FROM jobs h {needing} WHERE h.state = 'held'
                    UNION SELECT n.gate FROM stuck
                    CROSS JOIN jobs h ON h.gate = stuck.gate AND h.state = 'queued' {needing})
                SELECT gate FROM stuck))"""
    return not await value(db, moving.format(stuck), parameters)


async def unneeded(db: Connection, selection: Selection) -> int:
    where, parameters = condition(selection)
    sql = f"SELECT count(*) FROM jobs j WHERE {where} AND j.state = 'cancelled' AND j.reason != 'cancelled'"
    return int(await value(db, sql, parameters))


async def rerun_for_memory(db: Connection, selection: Selection) -> list[int]:
    where, parameters = condition(selection)
    return await column(db, f"SELECT j.id FROM jobs j WHERE {where} AND j.reruns > 0", parameters)


async def left_processes(db: Connection, selection: Selection) -> list[int]:
    """That is the only detail that an exit with status 0 can have."""
    where, parameters = condition(selection)
    sql = f"""SELECT j.id FROM jobs j
              WHERE {where} AND j.state = 'succeeded' AND j.reason = 'exit' AND j.detail IS NOT NULL"""
    return await column(db, sql, parameters)


async def outgrown(db: Connection, selection: Selection) -> list[int]:
    where, parameters = condition(selection)
    sql = f"""SELECT j.id FROM jobs j CROSS JOIN attempts a ON a.job = j.id AND a.number = j.attempts
              WHERE {where} AND json_extract(a.usage, '$.outgrew')"""
    return await column(db, sql, parameters)


async def hold_reasons(db: Connection, selection: Selection) -> list[str]:
    where, parameters = condition(selection)
    sql = f"SELECT DISTINCT detail FROM jobs j WHERE {where} AND j.state = 'held' AND detail IS NOT NULL LIMIT 5"
    return await column(db, sql, parameters)
