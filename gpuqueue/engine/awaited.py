"""The selections that somebody is waiting for. Pruning must not change how they turn out."""

import time

from gpuqueue.model.selection import Selection
from gpuqueue.model.states import UNFINISHED
from gpuqueue.store import jobs
from gpuqueue.store.database import Connection

_SECONDS = 45.0  # a client that waits asks for a summary every 30
_MOST = 1000


class Awaited:
    def __init__(self) -> None:
        self._asked_at: dict[Selection, float] = {}

    def note(self, selection: Selection, *, settled: bool) -> None:
        self._asked_at.pop(selection, None)
        if selection.words and not settled:
            self._asked_at[selection] = time.monotonic()
        if len(self._asked_at) > _MOST:
            del self._asked_at[next(iter(self._asked_at))]

    async def batches(self, db: Connection) -> set[int]:
        """Those of which such a selection has a job."""
        found: set[int] = set()
        for selection, at in list(self._asked_at.items()):
            unfinished = selection._replace(states=UNFINISHED)
            if time.monotonic() - at < _SECONDS and await jobs.find(db, unfinished, limit=1):
                found.update(await jobs.batches_of(db, selection))
        return found
