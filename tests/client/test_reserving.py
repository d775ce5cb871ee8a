"""GPUs for the caller's own process."""

import os
import signal
import subprocess
import sys

import pytest

import gpuqueue
from tests.harness import until


def test_the_block_has_the_gpu_and_its_variables(q, interrupted, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "mine")
    before = dict(os.environ)
    with pytest.raises(ZeroDivisionError), q.reserve(gpu_pool=[1], idle="1h") as [card]:  # noqa: PT012
        assert (card.index, card.jobs, os.environ["CUDA_VISIBLE_DEVICES"]) == (1, [1], "1")
        assert "HIP_VISIBLE_DEVICES" not in os.environ
        waiting = q.submit("true", gpus=2)
        until(lambda: waiting.reason == "resources")
        raise ZeroDivisionError
    assert dict(os.environ) == before
    assert waiting.wait().state == "succeeded"
    with interrupted(), q.reserve():
        pass
    assert q.job(3).wait().name == "python"
    with pytest.raises(gpuqueue.InputError, match="needs 3 GPUs"), q.reserve(gpus=3):
        pass


def test_it_is_let_go_at_an_interrupt_while_waiting_and_at_the_holders_death(queue):
    def python(code):
        start = (
            "import gpuqueue, signal\nsignal.signal(2, signal.default_int_handler)\nq = gpuqueue.connect()\n"
        )
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-uc", start + code], env=queue.env, text=True, **pipes)

    late = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)\nwith q.reserve(gpus=2): print(); input()"
    patient = (
        "import ctypes; ctypes.CDLL('libcuda.so.1')\ntry: q.reserve().__enter__()\nfinally: print(); input()"
    )
    with python(late) as holder:
        assert "CUDA is already initialised" in holder.stderr.readline()
        holder.stdout.readline()
        with python(patient) as waiter:
            assert "waiting for GPUs, as job 2" in waiter.stderr.readline()
            waiter.send_signal(signal.SIGINT)
            waiter.stdout.readline()
            assert queue.states() == ["running", "cancelled"]
        holder.kill()
    until(lambda: not any(gpu["jobs"] for gpu in queue.gpus()))
