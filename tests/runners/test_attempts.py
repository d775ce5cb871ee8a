"""What a job is given, and how it is ended."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.harness import command_line, is_alive, until

# A process that has left the job's session and environment, and ignores SIGTERM.
ESCAPE = """(env -i setsid bash -c 'trap "" TERM; echo $$ > escaped; exec sleep 300' >/dev/null 2>&1 &)"""
ESCAPED = f"{ESCAPE}; until [ -s escaped ]; do sleep 0.02; done"


@pytest.fixture
def queue(make_queue, rig):
    return make_queue(rig, 'grace = "0.5s"')


def variables(queue, job):
    queue.reaches(job, state="succeeded")
    return dict(item.split("=", 1) for item in queue.log(job).split("\0") if item)


def test_a_job_gets_the_callers_environment_and_nothing_of_the_daemons(make_queue):
    queue = make_queue(start=False)
    queue.run("daemon", "start", env={"DAEMONS_OWN": "1"})
    mine = {"MINE": os.fsdecode(b"caf\xe9\n"), "CUDA_VISIBLE_DEVICES": "7", "OVER": "old"}
    queue.run("add", "--env", "OVER=new", "--wait", "--", "env", "-0", env=mine)
    assert b"MINE=caf\xe9\n\0" in queue.request("GET", "/v1/jobs/1/log").content
    added = queue.run("add", "--env", "OVER=new", "--", "env", "-0", env=mine | {"MINE": ""})
    assert "use --gpu-pool 7" in added.stderr
    env = variables(queue, 2)
    assert "DAEMONS_OWN" not in env
    assert (env["OVER"], env["GPUQUEUE_JOB_ID"], env["GPUQUEUE_ATTEMPT"]) == ("new", "2", "1")
    assert (env["PYTHONUNBUFFERED"], env["CUDA_VISIBLE_DEVICES"]) == ("1", "0")
    assert env["MASTER_PORT"] == env["GPUQUEUE_PORT"]


def test_a_request_without_an_environment_gets_the_defaults(make_queue):
    queue = make_queue(config='path = "/usr/bin:/bin:/opt/lab"')
    env = variables(queue, *queue.add("env -0", inherited_env={}, gpus=0))
    assert (env["PATH"], env["CUDA_VISIBLE_DEVICES"]) == ("/usr/bin:/bin:/opt/lab", "")
    assert env["USER"] == env["LOGNAME"] == psutil.Process().username()
    assert "GPUQUEUE_HOME" not in env


def test_a_job_starts_clean_with_the_callers_umask(queue):
    queue.run(
        "add",
        "--wait",
        "--",
        "umask; readlink /proc/self/fd/0; ls /proc/self/fd; grep SigIgn /proc/self/status",
        umask=0o027,
    )
    umask, stdin, *descriptors, _, ignored = queue.log(1).split()
    assert (umask, stdin, descriptors) == ("0027", "/dev/null", ["0", "1", "2", "3"])
    assert int(ignored, 16) & 0x7FFFFFFF == 0


def test_a_job_has_the_callers_ulimits(queue):
    script = "ulimit -Sn 333 -Ss 4321; gpuqueue add --follow -- 'ulimit -Sn; ulimit -Ss'"
    done = subprocess.run(
        ["bash", "-c", script], env=queue.env, cwd=queue.work, capture_output=True, text=True
    )
    assert done.stdout == "333\n4321\n"


def test_secrets_are_in_no_answer_log_or_argument_list(queue):
    (queue.work / "list").write_text(f"export SETUP=hunter2\necho up > up; {queue.gate()}; true\n")
    queue.run("add", "list", "--gpu-mem", "auto", "--env", "GIVEN=hunter2", env={"INHERITED": "hunter2"})
    queue.read("up")
    assert not [p for p in queue.processes() if "hunter2" in command_line(p)]
    for path in ("jobs", "jobs/1", "jobs/1/why", "attempts", "summary", "gpus"):
        assert b"hunter2" not in queue.request("GET", f"/v1/{path}").content
    for file in queue.home.rglob("*"):
        if file.is_file() and b"hunter2" in file.read_bytes():
            assert file.name.startswith("queue.db")
            assert file.stat().st_mode & 0o077 == 0


def test_cores_are_pinned_only_on_request_with_thread_counts_to_match(queue):
    show = f"{sys.executable} -c 'import os; print(len(os.sched_getaffinity(0)), os.environ.get(\"OMP_NUM_THREADS\"))'"
    [pinned], [free] = queue.add(show, cpus=1, inherited_env={}), queue.add(show, inherited_env={})
    queue.drain()
    assert (queue.log(pinned), queue.log(free)) == ("1 1\n", f"{len(os.sched_getaffinity(0))} None\n")


def test_the_exit_status_or_the_signal_is_recorded(queue):
    queue.add("exit 3", "kill -SEGV $$", "no-such-program", "kill -TERM 0")
    endings = [(job["state"], job["reason"], job["exit_code"]) for job in queue.drain()]
    assert endings == [
        ("failed", "exit", 3),
        ("failed", "signal", 139),
        ("failed", "exit", 127),
        ("failed", "signal", 143),
    ]


def test_a_cancel_sends_sigterm_and_then_kills_the_whole_tree(queue):
    [job] = queue.add(f"trap 'echo saving; exit 1' TERM; {ESCAPED}; echo > up; sleep 300 & wait", retries=3)
    queue.read("up")
    queue.run("cancel", job)
    queue.reaches(job, state="cancelled", reason="cancelled", attempts=1)
    assert not is_alive(int(queue.read("escaped")))
    assert "saving" in queue.log(job)


def test_a_time_limit_ends_the_whole_tree(queue):
    [job] = queue.add(f"{ESCAPED}; trap '' TERM; sleep 300", time=3)
    queue.reaches(job, state="failed", reason="timeout")
    assert not is_alive(int(queue.read("escaped")))


def test_children_left_behind_are_ended_before_the_gpu_is_given_away(queue):
    queue.add(ESCAPED, "! kill -0 $(cat escaped)", gpu_pool=[0])
    assert "still in the background, which were ended: job 1." in queue.run("wait").stdout


@pytest.mark.parametrize("daemon_is_down", [False, True])
def test_a_killed_supervisor_loses_its_job_and_only_then_frees_the_gpu(queue, daemon_is_down):
    gone = "! grep -qv '^[0-9]* (sleep) Z' /proc/$(cat escaped)/stat"
    queue.add(f"{ESCAPED}; echo $PPID > supervisor; sleep 300", gone, gpu_pool=[0])
    supervisor = int(queue.read("supervisor"))
    if daemon_is_down:
        queue.kill_daemon()
    os.kill(supervisor, signal.SIGKILL)
    lost, after = queue.start().drain()
    assert (lost["state"], lost["reason"], lost["exit_code"], after["state"]) == (
        "failed",
        "lost",
        None,
        "succeeded",
    )


def test_a_supervisor_told_to_end_interrupts_its_job(queue):
    [job] = queue.add("echo $PPID > supervisor; sleep 300")
    os.kill(int(queue.read("supervisor")), signal.SIGTERM)
    queue.reaches(job, state="failed", reason="interrupted")


def test_a_job_whose_folder_is_gone_fails_and_names_it(queue):
    (folder := queue.work / "gone").mkdir()
    [job] = queue.add("true", cwd=str(folder), hold=True)
    folder.rmdir()
    queue.run("release", job)
    assert str(folder) in queue.reaches(job, state="failed", reason="launch")["detail"]
    assert str(folder) in queue.run("wait", status=1).stdout


def test_a_command_of_a_mebibyte_runs(queue):
    [job] = queue.add(f"echo {'x' * (2**20 - 13)} | wc -c")
    queue.reaches(job, state="succeeded")
    assert int(queue.log(job)) == 2**20 - 12


def test_no_supervisor_is_left_once_the_queue_is_empty(queue):
    queue.add("true", "true", "true")
    queue.drain()
    until(lambda: len(psutil.Process(queue.pid).children()) == 1, "only the probe to be left")
