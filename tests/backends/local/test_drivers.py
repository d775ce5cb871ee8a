"""Jobs run where the cards are set up as their vendors advise."""

import shutil
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from gpuqueue.model.units import GIB, MIB
from tests.harness import until
from tests.standins.rig import Card

# It lists every `client` of the job's folder, and notes whether each was alive when it was to be terminated.
CONTROL = """#!/bin/bash
read -r verb server client
if [ "$verb" = ps ]; then
    echo PID ID SERVER DEVICE NAMESPACE COMMAND
    echo "$(cat client) 0 4242 GPU-0 1 train"
    echo "1 0 4242 GPU-0 1 stranger"
else
    kill -0 "$client" && echo "$verb $server $client" >> asked
fi
"""


@contextmanager
def mps(rig, *arguments):
    (folder := rig.folder / "mps").mkdir()
    (program := folder / "nvidia-cuda-mps-control").symlink_to(shutil.which("bash"))
    with subprocess.Popen([program, "-c", "read", *arguments], stdin=subprocess.PIPE) as control:
        (folder / "nvidia-cuda-mps-control.pid").write_text(f"{control.pid}\n")
        yield


def test_an_exclusive_card_takes_a_job_beside_xorg_but_not_beside_a_cuda_process(make_queue, make_rig):
    rig = make_rig([Card(exclusive=True)] * 2)
    rig.outsider(0, 200 * MIB)
    rig.outsider(1, 200 * MIB, name="Xorg")
    queue = make_queue(rig)
    first, second = queue.add(*[f"{rig.hold} 1G"] * 2, gpu_mem="2G")
    queue.reaches(first, assigned=[1], peak_gpu_mem=GIB)
    queue.reaches(second, state="queued", reason="resources")


def test_jobs_share_an_exclusive_card_through_mps(make_queue, make_rig):
    rig = make_rig([Card(exclusive=True)])
    with mps(rig):
        rig.outsider(0, 30 * MIB, name="nvidia-cuda-mps-server")
        queue = make_queue(rig)
        for job in queue.add(*[f"{rig.hold} 1G"] * 2, gpu_mem="2G"):
            queue.reaches(job, state="running", peak_gpu_mem=GIB)
        assert "one user at a time" in queue.run("doctor").stdout


def test_mps_for_several_users_is_recognised(make_queue, rig):
    with mps(rig, "-multiuser-server"):
        said = make_queue(rig).run("doctor").stdout
    assert "MPS runs" in said
    assert "one user at a time" not in said


@pytest.mark.parametrize(
    ("trap", "log"), [("", ""), ("trap 'cat asked 2> /dev/null; echo saved' TERM", "saved\n")]
)
def test_an_mps_client_is_terminated_just_before_the_signal_that_ends_it(make_queue, rig, trap, log):
    with mps(rig):
        queue = make_queue(rig, 'grace = "2s"')
        (control := queue.work / "nvidia-cuda-mps-control").write_text(
            CONTROL.replace("read -r", f"cd {queue.work}; read -r")
        )
        control.chmod(0o755)
        loop = f"{trap}\necho $$ > client; mkfifo never; while :; do read <> never; done"
        [job] = queue.add(loop, env={"PATH": f"{queue.work}:{queue.env['PATH']}"})
        client = queue.read("client")
        queue.run("cancel", job)
        queue.reaches(job, state="cancelled")
    assert queue.read("asked") == f"terminate_client 4242 {client}"
    assert queue.log(job) == log


@pytest.mark.parametrize("trait", ["unified", "zero-total"])
def test_the_hosts_own_use_of_unified_memory_is_no_outsider(make_queue, make_rig, trait):
    queue = make_queue(make_rig([Card(traits=[trait])]))
    [gpu], total = queue.gpus(), psutil.virtual_memory().total
    assert (gpu["memory_total"], gpu["memory_outsiders"]) == (total, 0)
    assert gpu["memory_available"] <= total - gpu["memory_used"]
    queue.reaches(*queue.add("true", max_used_ratio=0), state="succeeded")


@pytest.mark.parametrize(
    ("vendor", "config", "without", "on_gpu"),
    [
        ("nvidia", "", "CUDA=", "CUDA=1"),
        ("amd", "", "CUDA= HIP= ROCR=", "CUDA=0 HIP=0 ROCR=1"),
        ("amd", 'amd_variables = "hip"', "HIP=", "HIP=1"),
    ],
)
def test_amds_variables_are_set_only_on_amd_and_as_configured(
    make_queue, make_rig, vendor, config, without, on_gpu
):
    queue = make_queue(rig := make_rig(2, vendor), config)
    show = "echo $(env | grep '^[A-Z]*_VISIBLE_DEVICES' | sed s/_VISIBLE_DEVICES// | grep -v NVIDIA | sort)"
    queue.add(show, gpus=0, notify=f"{show} > told")
    queue.add(f"{show}; {rig.hold} 1G", gpu_pool=[1])
    until(lambda: rig.holders(1))
    assert (queue.read("told"), queue.log(1), queue.log(2)) == (without, f"{without}\n", f"{on_gpu}\n")
