"""Reading what the schema's triggers record: the events, and the count of jobs by user and state."""

from typing import NamedTuple

from gpuqueue.model.states import State
from gpuqueue.store.database import Connection, rows, value


class Event(NamedTuple):
    """Jobs `first` to `last` changed alike."""

    id: int
    first: int
    last: int
    at: float
    change: str
    batch: int
    name: str
    user: str
    state: str | None
    previous: str | None
    reason: str | None
    attempt: int | None
    exit_code: int | None


# A batch's ids are consecutive, so they end where the next batch's begin.
_LAST = """CASE change WHEN 'added' THEN coalesce(
               (SELECT job - 1 FROM events n WHERE n.change = 'added' AND n.id > e.id ORDER BY n.id LIMIT 1),
               (SELECT seq FROM sqlite_sequence WHERE name = 'jobs'))
           ELSE job END"""


async def between(db: Connection, after: int, through: int) -> list[Event]:
    sql = f"SELECT id, job, {_LAST}, {', '.join(Event._fields[3:])} FROM events e WHERE id > ? AND id <= ?"
    return [Event(*row) for row in await rows(db, f"{sql} ORDER BY id", [after, through])]


async def oldest(db: Connection) -> int:
    return int(await value(db, "SELECT min(id) FROM events"))


async def newest(db: Connection) -> int:
    return int(await value(db, "SELECT max(id) FROM events"))


async def census(db: Connection) -> dict[str, dict[State, int]]:
    """By user."""
    counts: dict[str, dict[State, int]] = {}
    for user, state, jobs in await rows(db, "SELECT user, state, jobs FROM census ORDER BY user"):
        counts.setdefault(user, dict.fromkeys(State, 0))[State(state)] = jobs
    return counts
