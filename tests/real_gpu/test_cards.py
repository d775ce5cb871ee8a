"""Real cards through the real driver. Each needs 2 GiB free, and the use by others must be steady."""

import os
from contextlib import closing

import pytest

from gpuqueue.gpus.cards import FOLDER_VARIABLE
from gpuqueue.gpus.environment import job_environment
from gpuqueue.model.units import GIB, format_size
from tests.gpus.tools import Job, Reader, hold
from tests.harness import until

pytestmark = pytest.mark.gpu

SIZE = GIB
NOISE = SIZE // 2  # what a desktop may gain or lose meanwhile

# Read at import, before any fixture can put a test's own value there.
VENDOR = os.environ.get("GPUQUEUE_GPUS")
HOST_ENV = {name: value for name, value in os.environ.items() if name != FOLDER_VARIABLE}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    source = VENDOR if VENDOR in ("nvidia", "amd") else "auto"
    with closing(Reader(source, tmp_path_factory.mktemp("unused"))) as reader:
        if fault := reader.read().fault:
            pytest.fail(f"This suite needs a real GPU. {fault}", pytrace=False)
        yield reader


def test_the_probe_sees_sane_cards(reader):
    gpus = reader.gpus()
    assert len({gpu.uuid for gpu in gpus}) == len({gpu.index for gpu in gpus}) == len(gpus) > 0
    for gpu in gpus:
        assert gpu.fault is None, gpu
        assert GIB // 4 <= gpu.memory_total <= 4096 * GIB, gpu
        assert 0 <= gpu.memory_used <= gpu.memory_total, gpu
        assert gpu.utilization is None or 0 <= gpu.utilization <= 100, gpu
        assert set(gpu.links) <= {other.uuid for other in gpus} - {gpu.uuid}, gpu


def test_an_allocation_shows_on_exactly_the_card_that_was_named_and_goes_with_its_process(reader):
    for gpu in reader.gpus():
        check_allocation(reader, gpu)


def test_a_job_without_gpus_can_reach_none(reader):
    result = hold(job_environment(HOST_ENV, []), "1M", "--for", "0")
    assert result.returncode == 1
    assert "GPUs are available" in result.stderr


def check_allocation(reader, gpu):
    before = {seen.uuid: seen.memory_used for seen in reader.gpus()}
    free = gpu.memory_total - before[gpu.uuid]
    assert free >= 2 * SIZE, f"GPU {gpu.index} has only {format_size(free)} free"

    def grown():
        return [seen for seen in reader.gpus() if seen.memory_used - before[seen.uuid] > NOISE]

    with closing(Job(job_environment(HOST_ENV, [gpu]))) as job:
        assert job.take(SIZE) == "ok"
        now = until(grown)
        assert [seen.uuid for seen in now] == [gpu.uuid]
        # In a container the driver shows other pids, and some drivers give no sizes.
        sizes = [each.memory for each in now[0].processes or () if each.pid == job.pid and each.memory]
        assert all(SIZE <= size <= 3 * SIZE for size in sizes)
    until(lambda: not grown())
