"""Rigs, probes and jobs that are ended with the test."""

from contextlib import ExitStack, closing
from itertools import count

import pytest

from tests.gpus.tools import PATIENCE, Job, Reader
from tests.standins.rig import Rig


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=["nvidia", "amd"])
def vendor(request):
    return request.param


@pytest.fixture
def make_rig(tmp_path, monkeypatch, cleanup):
    """Makes a rig, which the probes started after it then read."""

    def make(vendor="nvidia", cards=2):
        rig = cleanup.enter_context(Rig(tmp_path / "rig", vendor, cards))
        for name, value in rig.env.items():
            monkeypatch.setenv(name, value)
        return rig

    return make


@pytest.fixture
def make_reader(tmp_path, cleanup):
    numbers = count()

    def make(source="auto", timeout=PATIENCE, sim_dir=None):
        folder = sim_dir or tmp_path / f"sim{next(numbers)}"
        return cleanup.enter_context(closing(Reader(source, folder, timeout)))

    return make


@pytest.fixture
def start_job(cleanup):
    return lambda env: cleanup.enter_context(closing(Job(env)))
