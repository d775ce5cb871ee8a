"""A wait has a deadline, and never drops a cancellation."""

import asyncio

import pytest

from gpuqueue.waiting import together, wait_for, within


@pytest.mark.parametrize("seconds", [None, 60])
@pytest.mark.parametrize("steps_later", range(6))
def test_a_loop_ends_when_it_is_cancelled_just_as_it_is_woken(seconds, steps_later):
    async def run():
        wake = asyncio.Event()

        async def loop():
            for _ in range(2):
                wake.clear()
                await wait_for(wake, seconds)

        task = asyncio.create_task(loop())
        for _ in range(3):
            await asyncio.sleep(0)
        wake.set()
        for _ in range(steps_later):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=5)
        return task.cancelled()

    assert asyncio.run(run())


def test_late_work_has_ended_when_the_timeout_is_raised():
    async def run():
        work = asyncio.create_task(asyncio.Event().wait())
        with pytest.raises(asyncio.TimeoutError):
            await within(0.01, work)
        return work.cancelled(), await within(60, asyncio.sleep(0, "in time"))

    assert asyncio.run(run()) == (True, "in time")


def test_when_one_task_fails_the_others_have_ended_before_its_error_is_raised():
    ended = []

    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            ended.append(True)

    async def broken():
        raise KeyError

    async def run():
        with pytest.raises(KeyError):
            await together(endless(), broken(), endless())
        assert ended == [True, True]

    asyncio.run(run())
