"""What the queue says of a batch stays true, whatever is done to it meanwhile."""

import json
import shlex
import subprocess

import pytest

from tests.harness import until

SLOW_TO_STOP = "trap 'until [ -e stop ]; do sleep 0.02; done; exit 1' TERM; echo up; sleep 300 & wait"


@pytest.mark.parametrize("retention", [False, True])
def test_pruning_does_not_change_a_batchs_outcome(make_queue, retention):
    queue = make_queue(config='retention = "1s"' * retention)

    def left_after_pruning():
        if not retention:
            queue.run("prune", "--all")
        return [job["id"] for job in queue.jobs()]

    failed, _, slow = queue.add("false", "true", queue.gate(), notify="echo $GPUQUEUE_FAILED >> told")
    queue.read("told")
    until(lambda: left_after_pruning() == [failed, slow])
    queue.add("touch ran", after="@1", notify="echo $GPUQUEUE_FAILED > after")
    waiting = queue.spawn("wait", "@1")
    queue.open()
    waiting.communicate()
    assert waiting.returncode
    assert queue.read("after") == "1"
    until(lambda: queue.read("told") == "1\n1")
    assert not (queue.work / "ran").exists()
    until(lambda: not left_after_pruning())


@pytest.mark.parametrize("select", [["1-2"], ["@1", "@2"]])
def test_nor_that_of_a_wait_for_several_batches(queue, select):
    queue.reaches(*queue.add("false"), state="failed")
    queue.add(f"echo up; {queue.gate()}")
    waiting = queue.spawn("wait", "--follow", *select)
    assert "up" in waiting.stdout.readline()
    queue.run("prune", "--all")
    queue.open()
    assert "1 succeeded, 1 failed" in waiting.communicate()[1]
    assert "Removed jobs 1-2" in queue.run("prune", "--all").stdout


def test_a_failed_job_of_a_batch_that_stays_loses_only_its_log(queue):
    failed, _ = queue.add("echo oops; false", "true")
    queue.drain()
    assert "only the logs go" in queue.run("prune", failed).stderr
    assert queue.log(failed) == "gpuqueue: this log has been pruned\n"
    queue.run("wait", "@1", status=1)
    assert "Removed jobs 1-2" in queue.run("prune", "@1").stdout


def test_skip_done_leaves_out_what_is_queued_or_running_and_new_steps_wait_for_it(queue):
    lines = [f"{queue.gate()}; echo {n} >> ran" for n in range(6)]
    (queue.work / "cmds.txt").write_text("\n".join(lines))
    queue.run("add", "cmds.txt", "--order", "none")
    (queue.work / "cmds.txt").write_text("\n".join([*lines, "wait", "wc -l < ran # gpuqueue: --gpus 0"]))
    added = queue.run("add", "cmds.txt", "--order", "none", "--skip-done")
    assert "left out 6 jobs" in added.stderr
    assert "jobs 1-6" in added.stderr
    assert "succeeded" not in added.stdout
    queue.reaches(7, state="queued", reason="dependency")
    queue.open()
    assert len(queue.drain()) == 7
    assert queue.log(7) == "6\n"


def test_skip_done_with_wait_waits_for_the_twins(queue):
    line = f"{queue.gate()}; false\n"
    queue.run("add", "-", input=line)
    waiting = queue.spawn("add", "-", "--skip-done", "--wait", stdin=subprocess.PIPE)
    waiting.stdin.write(line)
    waiting.stdin.close()
    assert any("left out 1 job" in line for line in waiting.stderr)
    queue.open()
    assert "1 failed" in waiting.stdout.read()
    assert waiting.wait() == 1


def test_a_new_job_needs_the_twin_of_what_it_needs(queue):
    first = {"command": f"{queue.gate()}; false"}
    queue.add(first)
    [second] = queue.add(first, {"command": "true", "needs": [{"first": 0, "last": 0}]}, skip_done=True)
    queue.open()
    queue.reaches(second, state="failed", reason="dependency")


def test_edit_and_retry_after_a_cancel_wait_for_the_jobs_that_are_slow_to_stop(make_queue):
    queue = make_queue(config='grace = "100s"')
    jobs = queue.add(*[f'[ -n "$FIXED" ] || {{ {SLOW_TO_STOP}; }}'] * 4)
    until(lambda: queue.log(1) and queue.log(2))
    assert "still stopping: jobs 1-2" in queue.run("cancel", "@1").stderr
    editing = queue.spawn("edit", "@1", "--env", "FIXED=1", "--json")
    assert queue.why(1)["detail"] == "it is being stopped"
    queue.open("stop")
    assert json.loads(editing.communicate()[0])["changed"] == jobs
    assert "jobs 1-4" in queue.run("retry", "@1").stdout
    queue.run("wait", "@1")


def test_retry_alone_waits_too(make_queue):
    queue = make_queue(config='grace = "3s"')
    [job] = queue.add(f"[ $GPUQUEUE_ATTEMPT = 2 ] || {{ {SLOW_TO_STOP}; }}")
    until(lambda: queue.log(job))
    queue.run("cancel", job)
    queue.run("retry", job)
    queue.reaches(job, state="succeeded", attempts=2)


@pytest.mark.parametrize("released", [False, True])
def test_a_running_job_that_was_held_does_not_start_again(queue, released):
    [job] = queue.add(f"{queue.gate()}; [ $GPUQUEUE_ATTEMPT = 2 ]", retries=2)
    queue.reaches(job, state="running")
    held = queue.run("hold", "@1")
    assert (held.stdout, f"held if they would run again: job {job}" in held.stderr) == ("", True)
    queue.kill_daemon()
    if released:
        queue.run("release", "@1")
    queue.start().open()
    if not released:
        queue.reaches(job, state="held", reason="hold", attempts=1)
        queue.run("release", "@1")
    queue.reaches(job, state="succeeded", attempts=2)


@pytest.mark.parametrize("redirect", ["", "> out.log", "2> err.log"])
def test_a_job_that_recovered_from_running_out_of_memory_fails_of_its_own_error(queue, redirect):
    queue.add(queue.gate(), queue.gate(), gpu_mem="4G")
    script = "print('CUDA out of memory; halving the batch'); import time; time.sleep(0.5); {}['loss']"
    [job] = queue.add(f"python -c {shlex.quote(script)} {redirect}", gpu_mem="4G")
    queue.reaches(job, state="failed", reason="exit", attempts=1)


@pytest.mark.parametrize(("taken", "reason"), [("23500M", "oom"), ("1G", "exit")])
def test_a_vague_error_means_out_of_memory_only_on_a_nearly_full_gpu(queue, rig, taken, reason):
    [job] = queue.add(f"{rig.hold} {taken} --until go; echo CUBLAS_STATUS_NOT_INITIALIZED; false")
    until(lambda: queue.job(job)["peak_gpu_mem"])
    queue.open()
    queue.reaches(job, state="failed", reason=reason)


@pytest.mark.parametrize("last_words", ["echo no such data", "true"])
def test_jobs_that_append_to_one_file_each_have_their_own_cause_and_lines(queue, rig, last_words):
    [other] = queue.add(f"{{ echo step 1/4; {queue.gate()}; {last_words}; false; }} >> all.log 2>&1")
    until(lambda: queue.job(other)["peak_mem"])  # so its supervisor has seen its processes
    [short] = queue.add(f"echo step 3/4 >> all.log; {rig.hold} 99G >> all.log 2>&1")
    queue.reaches(short, state="failed", reason="oom")
    status = queue.home / f"jobs/{other}/1/status"
    seen = set()
    until(lambda: seen.add(status.read_text()) or len(seen) > 2)  # and has looked again since
    queue.open()
    assert queue.reaches(other, state="failed", reason="exit")["progress"] in (None, 0.25)
    summary = queue.run("wait", other, status=1).stdout
    assert "out of memory" not in summary
    assert ("\n  no such data" in summary) == (last_words != "true")
    assert "out of memory" in queue.run("wait", short, status=1).stdout


def test_a_short_command_keeps_its_lines_in_a_file_that_no_other_job_appends_to(queue, rig):
    [job] = queue.add(f"sleep 1; {rig.hold} 99G >> own.log 2>&1; sleep 1.5; false")
    queue.reaches(job, state="failed", reason="oom")


def test_add_with_wait_prints_the_jobs_as_they_ended(queue):
    added = json.loads(queue.run("add", "--wait", "--json", "-", input="true\nfalse\n", status=1).stdout)
    assert [(job["state"], job["exit_code"]) for job in added["jobs"]] == [("succeeded", 0), ("failed", 1)]


def test_a_bare_wait_names_recent_failures_that_it_does_not_cover(queue):
    for command in ("false", "true", "true"):
        queue.run("add", "--", command)
    queue.drain()
    assert "job 1 failed recently" in (done := queue.run("wait")).stderr
    assert "`gpuqueue wait @1`" in done.stderr
    assert queue.run("wait", "@3").stderr == ""


def test_a_job_that_a_job_adds_inherits_what_its_owner_set_and_not_what_the_queue_set(queue):
    queue.env = {name: value for name, value in queue.env.items() if not name.endswith("_THREADS")}
    show = "'echo ${OMP_NUM_THREADS:--} ${MKL_NUM_THREADS:--} ${TF_FORCE_GPU_ALLOW_GROWTH:--} $OWN'"
    queue.add(f"MKL_NUM_THREADS=7 gpuqueue add -- {show}", cpus=1, gpu_mem="2G", env={"OWN": "kept"})
    queue.reaches(1, state="succeeded")
    queue.reaches(2, state="succeeded")
    assert queue.log(2) == "- 7 - kept\n"
