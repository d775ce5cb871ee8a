"""hold.py, on the card model and through the vendors' runtimes."""

import subprocess
import sys

import pytest

from gpuqueue.model.units import GIB
from tests.gpus.tools import PATIENCE, hold
from tests.harness import until
from tests.standins.rig import Card


@pytest.fixture(params=["env", "driver_env"], ids=["model", "runtime"])
def route(request):
    """Which of the rig's environments a job gets, and so how it takes memory."""
    return request.param


def test_it_holds_until_the_file_appears_and_ignores_other_arguments(make_rig, tmp_path):
    rig = make_rig(cards=1)
    command = f"exec {rig.hold} --model resnet --seed 3 5G --lr=3e-4 --after=0.01 --until {tmp_path}/done 7G"
    with subprocess.Popen(["bash", "-c", command]) as job:
        try:
            assert until(lambda: rig.holders(0)) == {job.pid: 5 * GIB}
        finally:
            (tmp_path / "done").touch()
    assert (job.returncode, rig.holders(0)) == (0, {})


def test_it_runs_as_a_module_too(make_rig):
    make_rig()
    command = [sys.executable, "-m", "gpuqueue.gpus.hold", "1G", "--for", "0.01"]
    result = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("arguments", ["", "5", "5G --for soon", "5G --until", "5G --after -1"])
def test_bad_arguments_get_the_usage(arguments):
    result = hold({}, *arguments.split())
    assert result.returncode == 2
    assert result.stderr.startswith("usage:")


def test_without_room_it_fails_in_pytorchs_words(vendor, route, make_rig):
    rig = make_rig(vendor, 1)
    rig.outsider(0, 20 * GIB)
    result = hold(getattr(rig, route), "5G")
    assert result.returncode == 1
    assert result.stderr == (
        f"torch.OutOfMemoryError: {'HIP' if vendor == 'amd' else 'CUDA'} out of memory. Tried to allocate "
        "5.00 GiB. GPU 0 has a total capacity of 24.00 GiB of which 4.00 GiB is free.\n"
    )


def test_take_grows_and_shrinks_and_a_refusal_changes_no_card(vendor, route, make_rig, start_job):
    rig = make_rig(vendor, [Card(), Card(memory=8 * GIB)])
    job = start_job(getattr(rig, route))
    for size in (2 * GIB, 8 * GIB, 3 * GIB):
        assert job.take(size) == "ok"
        assert rig.holders(0) == rig.holders(1) == {job.pid: size}
    assert "out of memory" in job.take(9 * GIB)
    assert rig.holders(0) == rig.holders(1) == {job.pid: 3 * GIB}
    assert job.take(0) == "ok"
    assert rig.holders(0) == rig.holders(1) == {}


def test_racing_holders_never_overfill_a_card(make_rig, start_job):
    rig = make_rig(cards=1)
    jobs = [start_job(rig.env) for _ in range(6)]
    for size, fitting in [(0, 6), (7 * GIB, 3)] * 20:
        for job in jobs:
            job.send(size)
        assert [job.answer() for job in jobs].count("ok") == fitting


def test_an_exclusive_card_takes_one_process(make_rig):
    rig = make_rig(cards=[Card(exclusive=True)])
    rig.outsider(0, GIB)
    assert "busy or unavailable" in hold(rig.env, "1G").stderr


def test_shown_no_gpu_it_fails(vendor, route, make_rig):
    hidden = dict.fromkeys(["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"], "")
    result = hold(getattr(make_rig(vendor), route) | hidden, "1G")
    assert result.returncode == 1
    assert "GPUs are available" in result.stderr


@pytest.mark.parametrize(
    ("maker", "variables", "expected"),
    [
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "0"}, [2]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [0]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "1,-1,2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [1]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "{1:.12}", "ROCR_VISIBLE_DEVICES": "0"}, [1]),
        ("amd", {"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "1"}, [0]),
        ("amd", {"ROCR_VISIBLE_DEVICES": "2", "HIP_VISIBLE_DEVICES": "2"}, []),
        ("amd", {"CUDA_VISIBLE_DEVICES": "1"}, [1]),
    ],
)
def test_device_variables_are_read_as_the_runtime_would(maker, variables, expected, make_rig, start_job):
    rig = make_rig(maker, [Card(), Card(), Card(memory=80 * GIB)])
    start_job(rig.env | {name: value.format(*rig.uuids) for name, value in variables.items()}).take(GIB)
    assert [n for n in range(3) if rig.holders(n)] == expected


def test_a_process_sees_one_slice_at_most(make_rig, start_job):
    rig = make_rig(cards=[Card(slices=[4 * GIB, 4 * GIB])])
    job = start_job(rig.env | {"CUDA_VISIBLE_DEVICES": f"{rig.uuids[2]},{rig.uuids[1]}"})
    assert job.take(GIB) == "ok"
    assert (rig.holders(1), rig.holders(2)) == ({}, {job.pid: GIB})


def test_a_missing_card_model_is_named(tmp_path):
    result = hold({"GPUQUEUE_SIM_DIR": f"{tmp_path}/gone"}, "1G")
    assert result.returncode == 1
    assert f"{tmp_path}/gone" in result.stderr
