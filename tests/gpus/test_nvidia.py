"""What is particular to NVML."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from gpuqueue.gpus.environment import job_environment
from gpuqueue.model.gpu import GpuProcess, Role
from gpuqueue.model.units import GIB
from tests.harness import until
from tests.standins.rig import Card

MIXED = [Card(), Card(name="A100", memory=80 * GIB, slices=[10 * GIB, 40 * GIB], numa_node=1), Card()]


def test_a_process_is_counted_once_whichever_lists_it_is_in(make_rig, make_reader):
    lists = [["graphics", "mps"], ["graphics", "only"], ["mps", "only"]]
    rig = make_rig(cards=[Card(traits=traits) for traits in lists])
    roles = [Role.MPS_CLIENT, Role.GRAPHICS, Role.MPS_CLIENT]
    expected = [(GpuProcess(rig.outsider(n, GIB).pid, GIB, role=role),) for n, role in enumerate(roles)]
    assert [gpu.processes for gpu in make_reader().gpus()] == expected


def test_processes_are_read_right_from_the_first_535_drivers(make_rig, make_reader):
    rig = make_rig(cards=[Card(traits=["driver-535"])])
    expected = {GpuProcess(rig.outsider(0, size).pid, size, utilization=10) for size in (GIB, 2 * GIB)}
    assert set(make_reader().gpus()[0].processes) == expected


def test_a_process_of_unknown_size_has_none(make_rig, make_reader):
    outsider = make_rig(cards=[Card(traits=["no-sizes"])]).outsider(0, GIB)
    assert make_reader().gpus()[0].processes == (GpuProcess(outsider.pid, None),)


def test_unified_memory_is_the_hosts(make_rig, make_reader):
    make_rig(cards=[Card(traits=["unified"])])
    [gpu] = make_reader().gpus()
    assert (gpu.fault, gpu.memory_total) == (None, psutil.virtual_memory().total)
    assert 0 < gpu.memory_used < gpu.memory_total


def test_compute_modes_decide_whether_a_card_is_shared_or_used_at_all(make_rig, make_reader):
    make_rig(cards=[Card(exclusive=True), Card(traits=["prohibited"])])
    exclusive, prohibited = make_reader().gpus()
    assert (exclusive.shareable, exclusive.fault) == (False, None)
    assert "prohibited" in prohibited.fault


def test_slices_stand_in_place_of_their_card_and_the_others_keep_their_indices(make_rig, make_reader):
    rig = make_rig(cards=MIXED)
    rig.outsider(4, GIB)
    gpus = make_reader().gpus()
    assert [(gpu.index, gpu.uuid, gpu.is_slice, gpu.memory_total, gpu.memory_used) for gpu in gpus] == [
        (0, rig.uuids[0], False, 24 * GIB, 0),
        (2, rig.uuids[2], False, 24 * GIB, 0),
        (3, rig.uuids[3], True, 10 * GIB, 0),
        (4, rig.uuids[4], True, 40 * GIB, GIB),
    ]
    piece = gpus[-1]
    assert (piece.name, piece.selector) == ("A100 MIG 1g.40gb", piece.uuid)
    assert (piece.numa_node, piece.utilization) == (1, None)


@pytest.mark.parametrize("lost", [False, True])
def test_a_job_lands_on_its_gpu_though_cuda_skips_an_earlier_card(lost, make_rig, make_reader, start_job):
    rig = make_rig(cards=4 if lost else MIXED)
    if lost:
        rig.lose(1)
    usable = [gpu for gpu in make_reader().gpus() if not gpu.fault]
    assert len(usable) >= 3
    for gpu in usable:
        job = start_job(job_environment(rig.env, [gpu]))
        assert job.take(GIB) == "ok"
        assert [n for n in range(len(rig.uuids)) if job.pid in rig.holders(n)] == [gpu.index]


def test_the_slices_of_a_lost_card_keep_their_identities(make_rig, make_reader):
    rig, reader = make_rig(cards=MIXED), make_reader()
    before = [(gpu.index, gpu.uuid) for gpu in reader.gpus()]
    rig.lose(1)
    gpus = reader.gpus()
    assert [(gpu.index, gpu.uuid) for gpu in gpus] == before
    assert [bool(gpu.fault) for gpu in gpus] == [False, False, True, True]


def test_a_card_in_mig_mode_without_slices_takes_no_job(make_rig, make_reader):
    make_rig(cards=[Card(slices=[])])
    assert "no slices" in make_reader().gpus()[0].fault


def test_mps_is_seen_while_its_control_daemon_runs(make_rig, make_reader, tmp_path):
    folder = Path(make_rig().env["CUDA_MPS_PIPE_DIRECTORY"])
    folder.mkdir()
    program = tmp_path / "nvidia-cuda-mps-control"
    program.symlink_to(shutil.which("bash"))
    reader = make_reader()
    with subprocess.Popen([program, "-c", "read"], stdin=subprocess.PIPE) as control:
        (folder / "nvidia-cuda-mps-control.pid").write_text(f"{control.pid}\n")
        assert until(lambda: reader.read().mps)
    assert not reader.read().mps


def test_a_pipe_in_place_of_the_mps_pid_file_stalls_nothing(make_rig, make_reader):
    folder = Path(make_rig().env["CUDA_MPS_PIPE_DIRECTORY"])
    folder.mkdir()
    os.mkfifo(folder / "nvidia-cuda-mps-control.pid")
    reading = make_reader().read()
    assert (reading.fault, reading.mps) == (None, False)


@pytest.mark.parametrize(
    ("status", "cause"), [(9, "is not loaded"), (18, "reboot"), (4, "may not open"), (999, "Unknown Error")]
)
def test_a_driver_that_does_not_start_says_why_and_is_tried_again(status, cause, make_rig, make_reader):
    rig, reader = make_rig(), make_reader("nvidia")
    rig.refuse_to_start(status)
    reading = reader.read()
    assert cause in reading.fault
    assert (reading.gpus, reading.transient) == ((), False)
    rig.refuse_to_start(0)
    assert len(reader.gpus()) == 2


def test_a_driver_without_cards_says_so(make_rig, make_reader):
    make_rig(cards=0)
    assert make_reader("nvidia").read().fault == "The NVIDIA driver sees no GPU."
