"""Expected starts come from playing the scheduler forward, and from nothing else."""

from dataclasses import replace

from gpuqueue.scheduling.forecast import start_times
from tests.scheduling.builders import card, job, machine, on


def starts(snapshot, *queue, horizon=()):
    lasts = {each.job: each.seconds for each in queue}
    found = start_times(snapshot, queue, lasts, {queue[place].job for place in horizon})
    return [found.get(each.job) for each in queue]


def test_a_wide_job_waits_for_both_gpus_and_a_short_one_slips_past():
    busy = machine(2, on(0, ends_at=10), on(1, ends_at=100))
    assert starts(busy, job(50, gpus=2), job(500), job(20)) == [100, 150, 10]


def test_nothing_is_told_behind_an_unknown_end_an_outsider_or_the_horizon():
    busy = machine(1, on(0, ends_at=10))
    assert starts(busy, job(), job(5)) == [10, None]
    assert starts(machine([card(outsiders="20G")]), job(5)) == [None]
    assert starts(busy, job(5), job(5), job(5), horizon=[1]) == [10, 15, None]


def test_users_take_turns_as_their_use_grows():
    queue = [replace(job(100), uid=uid) for uid in (1, 1, 2, 2)]
    assert starts(machine(1), *queue) == [0, 200, 100, 300]
