"""How many jobs each user has in each state: counted once, and then kept up from the events."""

import asyncio
from collections import Counter

from gpuqueue.model.states import State
from gpuqueue.store.database import Connection, rows

_NEW_BATCHES = " UNION ALL ".join(
    f"""SELECT user, '{state.value}', sum({state.value}) FROM tallies CROSS JOIN batches ON id = batch
        WHERE batch > ?2 GROUP BY 1"""
    for state in State
)
# One statement, so one snapshot. Its first row says how far it reaches.
_SINCE = f"""
    SELECT (SELECT min(id) FROM events), (SELECT max(id) FROM events), (SELECT max(id) FROM batches)
    UNION ALL
    {_NEW_BATCHES}
    UNION ALL
    SELECT user, state, count(*) FROM events WHERE ?2 AND id > ?1 AND batch <= ?2 AND state NOT NULL GROUP BY 1, 2
    UNION ALL
    SELECT user, previous, -count(*) FROM events
    WHERE ?2 AND id > ?1 AND batch <= ?2 AND previous NOT NULL GROUP BY 1, 2"""


class Census:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._counts: Counter[tuple[str, str]] = Counter()
        self._event = self._batch = 0  # the last ones counted
        self._lock = asyncio.Lock()

    async def by_user(self) -> dict[str, dict[State, int]]:
        async with self._lock:
            while not await self._catch_up():
                self._counts, self._event, self._batch = Counter(), 0, 0
            users = sorted({user for user, _ in self._counts})
            return {user: {state: self._counts[user, state.value] for state in State} for user in users}

    async def _catch_up(self) -> bool:
        (oldest, newest, batch), *changes = await rows(self._db, _SINCE, [self._event, self._batch])
        if self._batch and self._event < oldest:
            return False
        for user, state, jobs in changes:
            self._counts[user, state] += jobs
        self._event, self._batch = newest, max(self._batch, batch or 0)
        return True
