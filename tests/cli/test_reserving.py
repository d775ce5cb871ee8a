"""`reserve` and `shell`."""

import os
import signal
import subprocess

import psutil

from tests.harness import is_alive, until

HOLD = "python -m gpuqueue.gpus.hold"


def test_a_reservation_takes_its_turn_covers_its_holders_processes_and_ends_with_its_shell(make_queue):
    queue = make_queue("sim:1x24G")
    queue.add(queue.gate())
    script = (
        f'eval "$(gpuqueue reserve --time 1h | cat)"; {HOLD} 2G & {queue.gate("leave")}; kill $!; sleep 300'
    )
    with subprocess.Popen(
        ["bash", "-c", script], env=queue.env, cwd=queue.work, stderr=subprocess.PIPE, text=True
    ) as shell:
        assert "waiting for GPUs, as job 2" in shell.stderr.readline()
        queue.add("true")
        queue.open()
        assert (
            f"GPU 0 (simulated) is yours for 1h, or until unused for 1h, while process {shell.pid}"
            in shell.stderr.readline()
        )
        queue.reaches(2, state="running", peak_gpu_mem=2 << 30)
        assert (queue.gpus()[0]["memory_outsiders"], queue.job(3)["state"]) == (0, "queued")
        queue.open("leave")
        until(lambda: not queue.gpus()[0]["processes"])
        shell.kill()
        assert [job["state"] for job in queue.drain()] == ["succeeded"] * 3


def test_a_reservation_ends_on_time_or_when_idle_but_not_while_in_use(make_queue, rig):
    queue = make_queue(rig)
    queue.api("POST", "/v1/reservations", {"pid": os.getpid(), "time": 1})
    queue.reaches(1, state="succeeded", reason="timeout")
    rig.outsider(0, 1 << 30)
    queue.run("reserve", "--gpu-pool", 0, "--idle", "3s")
    queue.run("reserve", "--idle", "4s")
    queue.reaches(3, state="succeeded", reason="idle")
    assert queue.job(2)["state"] == "running"
    queue.run("add", "--", "true")
    assert "1 job: 1 succeeded" in queue.run("wait").stdout  # which does not wait for a reservation


def test_giving_up_or_naming_no_process_reserves_nothing(make_queue):
    queue = make_queue("sim:1x24G")
    assert "sees no process" in queue.run("reserve", "--pid", 2**31 - 1, status=2).stderr
    queue.run("pause")
    with queue.spawn("reserve") as waiting:
        assert "paused" in waiting.stderr.readline()
        assert "at least one GPU" in queue.run("edit", 1, "--gpus", 0, status=2).stderr
        waiting.send_signal(signal.SIGINT)
    assert queue.states() == ["cancelled"]
    with queue.spawn("shell") as waiting:
        assert "paused" in waiting.stderr.readline()
        waiting.kill()
    queue.reaches(2, state="cancelled", detail="its holder has ended")


def test_a_shell_has_its_gpus_and_takes_what_it_started_with_it(make_queue):
    queue = make_queue()
    bash, leave = {"SHELL": "/bin/bash"}, "setsid sleep 300 > /dev/null 2>&1 & echo $CUDA_VISIBLE_DEVICES $!"
    first = queue.run("shell", "--gpu-pool", 1, input=f"{leave}; exit 5", env=bash, status=5)
    queue.reaches(1, state="succeeded", name="shell")
    second = queue.run(
        "shell", "--gpus", 2, "--time", "8s", input=f"{leave}; sleep 300", env=bash, status=124
    )
    assert "it reached its --time" in second.stderr
    for done, gpus in ((first, "1"), (second, "0,1")):
        assert done.stdout.split()[0] == gpus
        assert not is_alive(int(done.stdout.split()[1]))


def test_a_shell_ends_when_its_command_is_killed_and_spares_the_daemon_that_it_started(make_queue):
    queue = make_queue(start=False)
    queue.env["SHELL"] = "/bin/bash"
    with queue.spawn("shell", stdin=subprocess.PIPE) as command:
        command.stdin.write("gpuqueue add -- sleep 300 >&2; setsid sleep 300 & echo $!; wait\n")
        command.stdin.flush()
        left, daemon = int(command.stdout.readline()), queue.pid
        queue.reaches(2, state="running")
        assert daemon not in [child.pid for child in psutil.Process(command.pid).children(recursive=True)]
        command.kill()
        until(lambda: not is_alive(left))
    queue.reaches(1, state="succeeded")
    assert (queue.pid, queue.job(2)["state"]) == (daemon, "running")
