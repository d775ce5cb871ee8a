"""The daemon, the controller and the nodes fail, and every job still runs once and gets its true result."""

import getpass
import os
import signal

import pytest

from tests.backends.slurm.cluster import is_installed
from tests.harness import require, until

NOTED = "echo $GPUQUEUE_JOB_ID >> ran"


def is_forgotten(cluster):
    return not cluster.run("squeue", "-h", "--states=all", check=True)


def arrays_ever(cluster):
    return (cluster.folder / "controller.log").read_text().count("_slurm_rpc_submit_batch_job: JobId")


@pytest.mark.parametrize(
    "sbatch",
    [
        pytest.param("real; kill -9 {pid}", id="after the answer"),
        pytest.param("real >/dev/null; kill -9 {pid}", id="and the answer is lost"),
        pytest.param("kill -9 {pid}; {gate}; real", id="while sbatch is still at work"),
        pytest.param("kill -9 {pid}", id="before it reached Slurm"),
    ],
)
def test_a_crash_around_sbatch_submits_nothing_twice(login, cluster, intercept, sbatch):
    intercept(login, "sbatch", sbatch.format(pid=(pid := login.pid), gate=login.gate()))
    asked = intercept(login, "squeue")
    login.add(NOTED, NOTED, slurm=True, partition="closed")
    until(lambda: not os.path.exists(f"/proc/{pid}"), "the crash")
    intercept(login, "sbatch")
    login.start()
    until(lambda: len(asked()) >= 3 or login.job(2)["slurm_id"])
    login.open()
    until(lambda: login.job(2)["slurm_id"])
    cluster.open()
    assert [job["state"] for job in login.drain()] == ["succeeded"] * 2
    assert sorted(login.read("ran").split()) == ["1", "2"]
    assert arrays_ever(cluster) == 1


def test_a_submission_that_turns_up_after_it_was_given_up_runs_nothing(login, cluster, intercept):
    late = f"({login.gate()}; real; touch {login.work}/late) </dev/null >/dev/null 2>&1 &"
    keep = (
        f'cp "${{words[-7]}}" {login.work}/script; words[-7]={login.work}/script; words[-8]=--output=late.out'
    )
    intercept(
        login,
        "sbatch",
        f"{keep}; words[-9]=--error=late.out; {late} echo 'Socket timed out' >&2; rm $0; false",
    )
    [job] = login.add(NOTED, slurm=True)
    login.reaches(job, state="succeeded")
    login.open()
    assert "not run" in login.read("late.out")
    assert login.read("ran") == "1"


@pytest.mark.parametrize("frozen", [False, True], ids=["down", "slow"])
def test_a_controller_that_does_not_answer_loses_and_fails_nothing(login, cluster, frozen):
    [running] = login.add(f"{login.gate()}; {NOTED}; exit 5", slurm=True)
    [waiting] = login.add(NOTED, slurm=True, partition="closed")
    login.reaches(running, state="running")
    until(lambda: login.job(waiting)["slurm_id"])
    cluster.signal_controller(signal.SIGSTOP) if frozen else cluster.stop_controller()
    assert "Slurm does not answer" in login.run("add", "--slurm", "--", NOTED).stderr
    until(lambda: "Slurm does not answer" in login.why(3)["detail"])
    login.run("cancel", waiting)
    login.open()
    login.reaches(running, state="failed", exit_code=5)
    cluster.signal_controller(signal.SIGCONT) if frozen else cluster.start_controller()
    cluster.open()
    assert [job["state"] for job in login.drain()] == ["failed", "cancelled", "succeeded"]
    until(lambda: not cluster.waiting())
    assert login.read("ran").split() == ["1", "3"]


def test_jobs_are_taken_while_the_nodes_are_down(login, cluster):
    cluster.run("scontrol", "update", "NodeName=n[1-2]", "State=DRAIN", "Reason=test", check=True)
    assert "no node that is up" in login.run("add", "--slurm", "--", "true").stderr
    [hopeless] = login.add("true", slurm=True, gpus=3)
    assert "Slurm refused it" in login.reaches(hopeless, state="failed", reason="launch")["detail"]
    login.reaches(1, state="queued", reason="unavailable")
    cluster.run("scontrol", "update", "NodeName=n[1-2]", "State=RESUME", check=True)
    login.reaches(1, state="succeeded")


def forget_some_ends(login, cluster):
    """Five jobs end, each in its own way, and the controller forgets them while the daemon is away."""
    login.add(*(f"{login.gate()}; {end}" for end in ("true", "exit 42", "kill -9 $PPID")), slurm=True, gpus=0)
    login.add("sleep 600", slurm=True, gpus=0)
    login.add("true", slurm=True, partition="closed")
    until(lambda: login.states().count("running") == 4 and login.job(5)["slurm_id"])
    ids = [job["slurm_id"] for job in login.jobs()]
    login.kill_daemon()
    login.open()
    cluster.run("scancel", *ids[3:], check=True)
    until(lambda: is_forgotten(cluster), seconds=150)
    return [(job["state"], job["reason"], job["exit_code"]) for job in login.start().drain()]


def test_a_job_that_slurm_has_forgotten_gets_its_true_exit_status(make_cluster, make_login):
    cluster = make_cluster("MinJobAge=2")
    assert forget_some_ends(make_login(cluster), cluster) == [
        ("succeeded", "exit", 0),
        ("failed", "exit", 42),
        ("failed", "lost", None),
        ("cancelled", "cancelled", 143),
        ("cancelled", "cancelled", None),
    ]


def test_a_node_that_fails_interrupts_its_job_which_runs_again_only_within_its_retries(login, cluster):
    for retries in (0, 1):
        login.add("((GPUQUEUE_ATTEMPT > 1)) || sleep 600", slurm=True, retries=retries, sbatch="nodelist=n2")
    until(lambda: login.states() == ["running"] * 2)
    cluster.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test", check=True)
    login.reaches(1, state="failed", reason="interrupted", detail="its node failed")
    cluster.run("scontrol", "update", "NodeName=n2", "State=RESUME")  # unless it is back already
    login.reaches(2, state="succeeded", attempts=2)


def test_a_preempted_job_runs_again_only_if_it_said_that_it_may(make_cluster, make_login):
    cluster = make_cluster(
        "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=urgent Nodes=ALL PriorityTier=9"
    )
    login = make_login(cluster)
    for willing in (False, True):
        login.add("((GPUQUEUE_ATTEMPT > 1)) || sleep 600", slurm=True, gpus=2, preemptible=willing)
    until(lambda: login.states() == ["running"] * 2)
    login.add("true", slurm=True, gpus=2, nodes=2, partition="urgent")
    login.reaches(1, state="failed", reason="preempted", attempts=1)
    login.reaches(2, state="succeeded", attempts=2)


@pytest.mark.slow
def test_a_time_limit_ends_a_job_even_one_that_then_exits_well(login):
    [job] = login.add("trap 'exit 0' TERM; sleep 600 & wait", slurm=True, time=60)
    until(lambda: login.job(job)["finished_at"], seconds=150)
    login.reaches(job, state="failed", reason="timeout")


@pytest.mark.slow
def test_the_accounting_tells_of_a_forgotten_job_that_left_no_record(make_cluster, make_login):
    require(is_installed("slurmdbd", "mariadbd"), "slurmdbd and MariaDB")
    cluster = make_cluster("MinJobAge=2", accounting=True)
    assert forget_some_ends(make_login(cluster), cluster)[2] == ("failed", "signal", 137)


@pytest.mark.slow
def test_a_users_limit_on_submitted_jobs_is_found_and_kept_to(make_cluster, make_login):
    require(is_installed("slurmdbd", "mariadbd"), "slurmdbd and MariaDB")
    cluster = make_cluster("AccountingStorageEnforce=limits,qos", accounting=True)
    cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=5", check=True)
    cluster.run("sacctmgr", "-i", "add", "user", getpass.getuser(), "account=root")
    cluster.stop_controller()  # so that it has the limit before the first job
    cluster.start_controller()
    login = make_login(cluster)
    login.add(*[NOTED] * 23, slurm=True, partition="closed")
    until(lambda: len(cluster.waiting()) == 5 and "MaxSubmit" in login.why(23)["detail"])
    cluster.open()
    assert [job["state"] for job in login.drain()] == ["succeeded"] * 23
    assert sorted(map(int, login.read("ran").split())) == list(range(1, 24))


def test_a_running_job_can_be_requeued_but_neither_suspended_nor_edited(login):
    [job] = login.add("((GPUQUEUE_ATTEMPT > 1)) || sleep 600", slurm=True)
    login.reaches(job, state="running")
    for words in (["suspend", job], ["edit", job, "--time", "1h"]):
        assert "gpuqueue requeue" in login.run(*words, status=None).stderr
    login.run("requeue", job)
    login.reaches(job, state="succeeded", attempts=2)
