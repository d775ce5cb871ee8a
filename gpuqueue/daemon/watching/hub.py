"""Everything that serves those who watch the machine, and the background work behind it."""

import asyncio

from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.watching.expecting import Expectations
from gpuqueue.daemon.watching.feed import Feed
from gpuqueue.daemon.watching.history import History
from gpuqueue.daemon.watching.tails import Tails
from gpuqueue.model.states import State
from gpuqueue.store import census, spans


class Watching:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.feed = Feed(machine)
        self.tails = Tails(machine)
        self.history = History(machine)
        self.expectations = Expectations(machine)

    async def run(self) -> None:
        await asyncio.gather(self.feed.run(), self.tails.run(), self.history.run())

    async def counts(self) -> dict[str, dict[State, int]]:
        return await census.by_user(self._machine.db.reader)

    async def spans(self, since: float, limit: int) -> list[spans.Span]:
        return await spans.since(self._machine.db.reader, since, limit)
