"""Waiting for something to happen, with a deadline."""

import asyncio
from contextlib import suppress


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()


class Broadcast:
    """Wakes all who are waiting at the time."""

    def __init__(self) -> None:
        self.next = asyncio.Event()  # take it before looking, and a change made while you look is not missed

    def send(self) -> None:
        self.next.set()
        self.next = asyncio.Event()

    async def wait(self, seconds: float) -> bool:
        return await wait_for(self.next, seconds)
