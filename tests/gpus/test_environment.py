"""The variables that show a job its GPUs."""

import pytest

from gpuqueue.gpus.environment import job_environment
from gpuqueue.model.gpu import Gpu, Vendor
from gpuqueue.model.units import GIB
from tests.standins.rig import Card

SUBMITTED = {
    "HOME": "/home/ada",
    "CUDA_VISIBLE_DEVICES": "7",
    "CUDA_DEVICE_ORDER": "FASTEST_FIRST",
    "HIP_VISIBLE_DEVICES": "7",
    "ROCR_VISIBLE_DEVICES": "7",
    "GPU_DEVICE_ORDINAL": "7",
}


def gpus(*selectors, vendor=Vendor.NVIDIA):
    return [Gpu(n, f"GPU-{n}", "card", vendor, selector) for n, selector in enumerate(selectors)]


def test_nvidia_cards_are_named_in_pci_order_and_the_submitters_choice_is_dropped():
    submitted = dict(SUBMITTED)
    assert job_environment(submitted, gpus("2", "0")) == {
        "HOME": "/home/ada",
        "CUDA_VISIBLE_DEVICES": "2,0",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }
    assert submitted == SUBMITTED


@pytest.mark.parametrize("maker", [Vendor.AMD, Vendor.HYGON])
def test_rocr_names_the_cards_and_the_other_variables_count_within_them(maker):
    assert job_environment(SUBMITTED, gpus("2", "3", vendor=maker)) == {
        "HOME": "/home/ada",
        "ROCR_VISIBLE_DEVICES": "2,3",
        "HIP_VISIBLE_DEVICES": "0,1",
        "CUDA_VISIBLE_DEVICES": "0,1",
    }


@pytest.mark.parametrize(
    ("amd_variables", "names"), [(None, ["CUDA"]), ("all", ["ROCR", "HIP", "CUDA"]), ("hip", ["HIP"])]
)
def test_a_job_without_gpus_is_shown_none_and_gets_amds_variables_only_beside_amd_cards(amd_variables, names):
    env = job_environment(SUBMITTED, [], shared=True, cores_percent=50, mps=True, amd_variables=amd_variables)
    assert env == {"HOME": "/home/ada"} | {f"{name}_VISIBLE_DEVICES": "" for name in names}


def test_indices_and_uuids_are_never_mixed():
    assert job_environment({}, gpus("0", "GPU-1"))["CUDA_VISIBLE_DEVICES"] == "GPU-0,GPU-1"


def test_frameworks_leave_room_on_a_shared_card_unless_the_user_says_otherwise():
    env = job_environment({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, gpus("0"), shared=True)
    assert env["XLA_PYTHON_CLIENT_PREALLOCATE"] == "true"
    assert env["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert job_environment({}, gpus("0"), shared=True)["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_limits_are_passed_on_only_where_mps_runs():
    limits = {"cores_percent": 30, "memory_limit": 8 * GIB + 1}
    plain = job_environment({}, gpus("2", "3"))
    assert job_environment({}, gpus("2", "3"), **limits) == plain
    assert job_environment({}, gpus("2", "3"), mps=True) == plain
    assert job_environment({}, gpus("2", "3"), mps=True, **limits) == plain | {
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "30",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=8193M,1=8193M",
    }


def test_a_job_lands_on_its_cards_whatever_the_submitter_had_set(vendor, make_rig, make_reader, start_job):
    rig = make_rig(vendor, [Card(memory=size * GIB) for size in (8, 24, 16, 48)])
    seen = make_reader().gpus()
    job = start_job(job_environment(rig.env | SUBMITTED, [seen[3], seen[1]]))
    assert job.take(GIB) == "ok"
    assert [job.pid in rig.holders(n) for n in range(4)] == [False, True, False, True]
