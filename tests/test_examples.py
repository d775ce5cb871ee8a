"""The demo, run as `make demo` runs it."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness import until

DEMO = Path(__file__).parents[1] / "docs" / "examples" / "demo.sh"


@pytest.fixture
def start_demo(make_queue, cleanup):
    """Returns its process, and a queue that never starts: it lends its folder, and its mark on processes."""

    def start(env):
        queue = make_queue("none", start=False)
        demo = subprocess.Popen(
            ["bash", DEMO],
            env=queue.env | env | {"TMPDIR": str(queue.work)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        cleanup.callback(demo.stdout.close)
        return demo, queue

    return start


def finish(demo, queue, status):
    output = demo.communicate(timeout=150)[0]
    assert demo.returncode == status, output
    until(lambda: not queue.processes(), "the demo's processes to end", 10)
    assert [*queue.work.iterdir(), *queue.home.iterdir()] == []
    return output


def test_without_a_gpu_the_demo_runs_on_simulated_ones_and_says_so(start_demo):
    output = finish(*start_demo({}), status=0)
    assert "runs on two simulated ones" in output
    assert re.findall(r"^\$ gpuqueue (\w+)", output, re.MULTILINE) == ["add", "ls", "gpus", "wait"] * 2
    assert output.count("12 jobs: 12 succeeded.") == 2
    assert re.search(r"One job to a GPU: \d+\.\d s\. With --gpu-mem auto: \d+\.\d s\.", output)


def test_with_a_gpu_the_demo_allocates_through_its_driver(start_demo, make_rig):
    rig = make_rig(cards=1)
    demo, queue = start_demo(rig.driver_env)
    until(lambda: rig.holders(0) or demo.poll() is not None, "an allocation")
    output = finish(demo, queue, status=0)
    assert "runs on real GPUs (0)" in output
    assert output.count("6 jobs: 6 succeeded.") == 2


@pytest.mark.parametrize("moment", ["the daemon starts", "jobs run"])
def test_ctrl_c_leaves_nothing_of_the_demo(start_demo, rig, moment):
    demo, queue = start_demo(rig.driver_env)
    until(lambda: rig.holders(0) if moment == "jobs run" else [*queue.work.glob("*/home/start.lock")], moment)
    os.killpg(demo.pid, signal.SIGINT)
    finish(demo, queue, status=130)
