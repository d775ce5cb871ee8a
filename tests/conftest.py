"""Fixtures that start real daemons, and leave nothing behind."""

import shutil
import signal
from contextlib import ExitStack
from itertools import count

import pytest

from tests.harness import Queue
from tests.nursery import Nursery
from tests.standins.rig import Rig

# A run in the background ignores SIGINT, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cleanup(tmp_path):
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, tmp_path, ignore_errors=True)
        yield stack


@pytest.fixture(scope="session")
def nursery():
    nursery = Nursery()
    with nursery.process:
        yield nursery


@pytest.fixture
def make_queue(tmp_path, cleanup, nursery):
    numbers = count()

    def make(gpus="sim:2x24G", config="", *, start=True, home=None):
        queue = cleanup.enter_context(Queue(tmp_path / f"q{next(numbers)}", gpus, config, home))
        return nursery.start(queue) if start else queue

    return make


@pytest.fixture
def make_rig(tmp_path, cleanup):
    return lambda cards=2, vendor="nvidia": cleanup.enter_context(Rig(tmp_path / "rig", vendor, cards))


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def queue(make_queue, rig):
    """A running daemon on two NVIDIA stand-ins of 24 GiB."""
    return make_queue(rig)
