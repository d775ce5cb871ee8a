"""Waiting for something to happen, with a deadline."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def within(seconds: float | None, work: Awaitable[T]) -> T:
    """Returns the work's result. If that takes too long, it cancels the work and raises asyncio.TimeoutError.

    Before Python 3.12, `asyncio.wait_for` drops a cancellation that arrives together with the result. A task
    that loops would then never end.
    """
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        if task.cancel():
            await asyncio.wait([task])
    if task.cancelled():
        raise asyncio.TimeoutError
    return task.result()


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    with suppress(asyncio.TimeoutError):
        await within(seconds, event.wait())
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


async def together(*work: Coroutine[Any, Any, None]) -> None:
    """Runs them side by side. When one ends, or the caller is cancelled, it ends the others and waits for them."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
