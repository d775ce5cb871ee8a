"""This process as a user of a test's queue."""

import os
import threading

import pytest

import gpuqueue
from tests.harness import until


@pytest.fixture
def join(monkeypatch):
    """Takes on a queue's environment and folder."""

    def join(queue):
        for name in os.environ.keys() - queue.env.keys():
            monkeypatch.delenv(name)
        for name, value in queue.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(queue.work)
        return queue

    return join


@pytest.fixture
def here(make_queue, join):
    yield join(make_queue(start=False))
    # One that was left would start the daemon again.
    until(lambda: not any(t.name.startswith("gpuqueue") for t in threading.enumerate()), "threads to end", 20)


@pytest.fixture
def q(here):
    with gpuqueue.connect() as client:
        yield client
