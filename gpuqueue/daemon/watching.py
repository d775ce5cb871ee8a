"""The background work behind events and history."""

import asyncio

from gpuqueue.daemon.machine import Machine


class Watching:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    async def run(self) -> None:
        await asyncio.Event().wait()
