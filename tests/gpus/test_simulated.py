"""Simulated GPUs."""

import shutil

from gpuqueue.gpus.environment import job_environment
from gpuqueue.model.gpu import GpuProcess, Vendor
from gpuqueue.model.units import GIB
from tests.harness import until


def test_simulated_cards_are_marked_as_such(make_reader):
    reading = make_reader("sim:3x8G").read()
    assert reading.source == "simulated (3 x 8 GiB)"
    assert [gpu.index for gpu in reading.gpus] == [0, 1, 2]
    assert len({gpu.uuid for gpu in reading.gpus}) == 3
    assert {(gpu.vendor, gpu.name, gpu.memory_total, gpu.memory_used) for gpu in reading.gpus} == {
        (Vendor.SIMULATED, "Simulated 8 GiB", 8 * GIB, 0)
    }


def test_a_job_finds_its_simulated_cards_and_holds_them_across_a_restart(make_reader, start_job):
    reader = make_reader("sim:3x8G")
    env = job_environment({}, reader.gpus()[1:])
    assert env["CUDA_VISIBLE_DEVICES"] == "1,2"
    job = start_job(env)
    assert job.take(5 * GIB) == "ok"
    reader.close()
    gpus = make_reader("sim:3x8G", sim_dir=reader.sim_dir).gpus()
    held = (5 * GIB, (GpuProcess(job.pid, 5 * GIB, utilization=10),))
    assert [(gpu.memory_used, gpu.processes) for gpu in gpus] == [(0, ()), held, held]


def test_a_new_setting_replaces_the_cards(make_reader):
    reader = make_reader("sim:3x8G")
    reader.gpus()
    assert [gpu.memory_total for gpu in make_reader("sim:1x1T", sim_dir=reader.sim_dir).gpus()] == [1 << 40]


def test_a_removed_folder_is_made_again(make_reader):
    reader = make_reader("sim:2x8G")
    before = reader.gpus()
    shutil.rmtree(reader.sim_dir)
    assert until(lambda: reader.read().gpus) == before


def test_a_folder_that_cannot_be_made_is_named(make_reader, tmp_path):
    (tmp_path / "file").touch()
    assert f"{tmp_path}/file/sim" in make_reader("sim:1x1G", sim_dir=tmp_path / "file/sim").read().fault
