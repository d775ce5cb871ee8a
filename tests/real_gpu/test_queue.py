"""Jobs through the daemon on a real card, which needs 5 GiB free and steady use by others."""

import os
import shlex
import shutil

import pytest

from gpuqueue.model.units import GIB
from tests.harness import Queue, until

pytestmark = pytest.mark.gpu

NOISE = GIB // 2  # what a desktop may gain or lose meanwhile
VENDOR = os.environ.get("GPUQUEUE_GPUS")


@pytest.fixture
def queue(tmp_path):
    with Queue(tmp_path, VENDOR if VENDOR in ("nvidia", "amd") else "auto") as queue:
        yield queue.start()
    shutil.rmtree(tmp_path)


@pytest.fixture
def card(queue):
    answer = queue.api("GET", "/v1/gpus")
    if not (cards := [gpu for gpu in answer["gpus"] if gpu["state"] == "ok"]):
        pytest.fail(f"This suite needs a real GPU. {answer['detail'] or 'None is available.'}", pytrace=False)
    card = max(cards, key=lambda gpu: gpu["memory_available"])
    assert card["memory_available"] >= 4 * GIB, "no GPU has 5 GiB free"
    return card


def add(queue, card, *commands, **options):
    return queue.add(*commands, gpu_pool=[card["uuid"]], max_used_ratio=1, **options)


def grown(queue, card):
    return (
        next(gpu for gpu in queue.gpus() if gpu["uuid"] == card["uuid"])["memory_used"] - card["memory_used"]
    )


def test_what_the_queue_assumes_of_the_idle_cards_is_true(queue):
    report = queue.run("doctor", "--test-gpus", status=None)
    print(report.stdout)
    assert report.returncode == 0, report.stdout + report.stderr


def test_two_jobs_share_a_card(queue, card):
    # Each says when it has its memory, since the card's total cannot tell two jobs from one large context.
    script = (
        "import os, time; from gpuqueue.gpus.hold import take; take(2**30); print('holding')\n"
        "while not os.path.exists('go'): time.sleep(0.02)"
    )
    jobs = add(queue, card, *[shlex.join(["python", "-c", script])] * 2, gpu_mem="2G")
    until(lambda: all("holding" in queue.log(job) for job in jobs), "both jobs to allocate")
    until(lambda: grown(queue, card) > 2 * GIB - NOISE, "the card to show both")
    queue.open()
    for job in jobs:
        queue.reaches(job, state="succeeded", attempts=1, assigned=[card["index"]])
