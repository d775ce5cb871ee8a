"""This process as a user of a test's queue."""

import os
import signal
import sys
import threading
from contextlib import contextmanager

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


@pytest.fixture
def interrupted(here):
    """A block in which Ctrl-C comes after a request has been sent, and before the daemon has read it."""

    @contextmanager
    def block():
        daemon, main = here.pid, threading.get_ident()

        def on_interrupt(*_):
            os.kill(daemon, signal.SIGCONT)
            raise KeyboardInterrupt

        def interrupt():
            until(lambda: sys._current_frames()[main].f_code.co_name == "readinto")
            signal.pthread_kill(main, signal.SIGINT)

        os.kill(daemon, signal.SIGSTOP)
        before = signal.signal(signal.SIGINT, on_interrupt)
        threading.Thread(target=interrupt).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                yield
        finally:
            signal.signal(signal.SIGINT, before)

    return block
