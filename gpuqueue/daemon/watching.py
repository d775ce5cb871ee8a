"""The background work behind events and history."""

from gpuqueue.daemon.feed import Feed
from gpuqueue.daemon.machine import Machine


class Watching:
    def __init__(self, machine: Machine) -> None:
        self.feed = Feed(machine)

    async def run(self) -> None:
        await self.feed.run()
