"""Every waiting job is seen, and goes in its turn, however many request classes wait ahead of it."""

import asyncio

import pytest

from gpuqueue.engine.explain import Explainer
from gpuqueue.model.config import Config
from gpuqueue.model.options import parse_options
from gpuqueue.model.selection import Selection
from gpuqueue.model.states import Reason
from gpuqueue.model.submission import Entry
from tests.backends.local.fakes import CALLER, eventually, fake_daemon


def own_time(n):
    return {"time": 3600 + n}


def own_size(n):
    return {"gpu_mem": f"{20_000 - n}M"}


def each_with(options_of, count, command="run"):
    return [Entry(command, options=parse_options(options_of(n))) for n in range(count)]


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Runs a scenario on four GPUs, the last of which is paused."""

    async def run(scenario):
        async with fake_daemon(tmp_path, monkeypatch, Config(), gpus=4) as daemon:
            await daemon.controls.set_paused(["3"], paused=True)
            await scenario(daemon)

    return lambda scenario: asyncio.run(run(scenario))


async def started(daemon, count):
    """The jobs in the order of their starts, once there have been that many."""

    async def enough():
        return len(daemon.runner.started) >= count

    await eventually(enough, f"{count} starts")
    return [job for job, _ in daemon.runner.started]


@pytest.mark.parametrize("options_of", [own_time, own_size])
def test_runnable_jobs_start_in_turn_behind_thousands_of_blocked_classes(play, options_of):
    async def scenario(daemon):
        blocked = await daemon.add(*each_with(options_of, 2000), gpu_pool=[3])
        runnable = await daemon.add(*each_with(own_time, 30, "exit 0"))
        assert await started(daemon, 30) == list(runnable)
        [last] = await daemon.jobs(blocked[-1])
        assert daemon.parts[Explainer].last_obstacle(last).reason is Reason.PAUSED
        assert (await daemon.parts[Explainer].explain(CALLER, last)).reason is Reason.PAUSED

    play(scenario)


def test_a_wide_job_keeps_its_reservation_behind_many_blocked_classes(play):
    async def scenario(daemon):
        [first] = await daemon.add("run")
        await daemon.add(*each_with(own_time, 140), gpu_pool=[3])
        [wide] = await daemon.add("exit 0", gpus=3)
        later = await daemon.add(*each_with(own_time, 80, "exit 0"))
        for count in range(2, 8):  # each takes several passes, in none of which the reservation may lapse
            await daemon.add("exit 0", gpus=0)
            assert not {*later} & {*await started(daemon, count)}
        daemon.runner.finish(first)
        assert (await started(daemon, 88))[7:] == [wide, *later]

    play(scenario)


def test_the_second_job_of_a_far_class_goes_before_the_first_of_a_later_one(play):
    async def scenario(daemon):
        await daemon.add(*each_with(own_time, 40) * 2, gpu_pool=[3])
        ids = await daemon.add(*each_with(lambda n: own_time(n // 3), 6))
        assert await started(daemon, 3) == list(ids[:3])

    play(scenario)


def test_an_edit_of_a_waiting_job_counts_in_the_next_pass(play):
    async def scenario(daemon):
        running = await daemon.add("run", "run", "run")
        _, urgent = await daemon.add(*each_with(own_time, 2))
        await started(daemon, 3)
        await daemon.parts[Explainer].explain(CALLER, *await daemon.jobs(urgent))
        await daemon.controls.edit(CALLER, Selection(ids=(urgent,)), {"priority": 1}, [])
        daemon.runner.finish(running[0])
        assert (await started(daemon, 4))[3] == urgent

    play(scenario)
