"""The config, the state folder, and removing old jobs."""

import os
import shutil
import socket
from types import SimpleNamespace

import psutil
import pytest

from gpuqueue.daemon.config import load_config
from gpuqueue.daemon.home import network_warning
from gpuqueue.model.errors import InputError
from tests.harness import COMMAND, is_alive, until


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('head_room = "1G"', "unknown key 'head_room'. Did you mean 'headroom'?"),
        ("[daemon]\nx = 1", "The keys are gpus, "),
        ("grace = 10", "grace: '10' is not a time"),
        ("gpu_mem = 8", "gpu_mem: '8' is not a size"),
        ('gpus = "sim:four"', "such as sim:4x24G"),
        ('stop_outgrown = "no"', "neither true nor false"),
        ("\ngrace = 10s", "line 2"),
        (
            '[kubernetes]\nvolumes = { "/data" = "datasets" }',
            "volumes: 'datasets' is not a volume. Write pvc:",
        ),
        ('[kubernetes]\nvolumes = { data = "pvc:a" }', "Give an absolute path"),
        ('[kubernetes]\ngpu_resource = "gpu"', "amd.com/gpu"),
        ("[kubernetes.pod]\nhostname = 2030-01-31", "Put it in quotes"),
    ],
)
def test_a_bad_config_names_the_file_the_key_and_the_way_out(tmp_path, cleanup, text, message):
    (path := tmp_path / "config.toml").write_text(text)
    with pytest.raises(InputError) as refusal:
        load_config(path, {})
    assert str(path) in str(refusal.value)
    assert message in str(refusal.value)


def test_a_config_saved_on_windows_reads_the_same(tmp_path, cleanup):
    (path := tmp_path / "config.toml").write_bytes(b'\xef\xbb\xbfgpus = "none"\r\ngrace = "1m"\r\n')
    config = load_config(path, {"GPUQUEUE_GPUS": "amd"})
    assert (config.gpus, config.grace, config.retention, config.log_cap) == ("amd", 60, None, None)


def test_the_first_command_reports_a_bad_config(make_queue):
    queue = make_queue(config='gpu = "none"', start=False)
    assert queue.run("ls", status=2).stderr.endswith("Did you mean 'gpus'?\n")
    assert "Did you mean" in queue.run("doctor", status=1).stdout


def test_only_the_owner_can_reach_the_socket_and_the_state(queue):
    queue.add("echo")
    queue.drain()
    for name in ("gpuqueue.sock", "queue.db", "queue.db-wal", "daemon.log", "jobs", "jobs/1/1/log"):
        assert (queue.home / name).stat().st_mode & 0o077 == 0, name


def test_a_stale_socket_is_replaced_and_a_live_one_is_not(make_queue):
    queue = make_queue(start=False)
    with socket.socket(socket.AF_UNIX) as other:
        folder = os.open(queue.home, os.O_PATH)
        other.bind(f"/proc/self/fd/{folder}/gpuqueue.sock")
        os.close(folder)
        other.listen()
        inode = (queue.home / "gpuqueue.sock").stat().st_ino
        assert "already running" in queue.run("daemon", "run", status=3).stderr
        assert (queue.home / "gpuqueue.sock").stat().st_ino == inode
    queue.run("ls")


def test_a_socket_that_denies_permission_is_not_taken_for_stale(make_queue, monkeypatch):
    queue = make_queue()
    queue.kill_daemon()
    (path := queue.home / "gpuqueue.sock").chmod(0)
    if os.geteuid() == 0:  # whom no mode stops, unless it gives up the power
        unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        monkeypatch.setattr("tests.harness.COMMAND", [*unprivileged, *COMMAND])
    for command in (["ls"], ["daemon", "run"]):
        assert "Permission denied" in queue.run(*command, status=3).stderr
    assert path.stat().st_mode & 0o777 == 0


def test_another_hosts_queue_is_refused(make_queue):
    queue = make_queue(start=False)
    (queue.home / "host").symlink_to("elsewhere")
    assert "belongs to the host elsewhere" in queue.run("ls", status=3).stderr
    assert not (queue.home / "queue.db").exists()


def test_a_state_folder_on_nfs_gets_a_warning(tmp_path, cleanup, monkeypatch):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(tmp_path / "n"), fstype="nfs4"),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert "network file system (nfs4)" in network_warning(tmp_path / "n" / "queue")
    assert network_warning(tmp_path / "next") is None


def test_a_daemon_whose_folder_is_removed_stops(queue):
    pid = queue.pid
    shutil.rmtree(queue.home)
    assert until(lambda: not is_alive(pid))


def test_the_daemons_log_is_rotated(make_queue):
    queue = make_queue(start=False)
    (queue.home / "daemon.log").write_bytes(b"x" * (5 << 20))
    queue.start()
    assert (queue.home / "daemon.log.1").stat().st_size == 5 << 20
    assert "listens on" in (queue.home / "daemon.log").read_text()


def test_prune_removes_only_finished_jobs_with_their_logs_and_reuses_no_id(queue):
    queue.add(queue.gate())
    done = queue.add("echo a", "echo b")
    queue.run("wait", "@2")
    assert "Nothing to remove" in queue.run("prune").stdout
    assert "Nothing to remove" in queue.run("prune", "--older-than", "1h").stdout
    assert "Would remove jobs 2-3" in queue.run("prune", "--all", "--dry-run").stdout
    assert len(queue.jobs()) == 3
    queue.run("prune", "--all")
    assert (
        [job["id"] for job in queue.jobs()] == [int(path.name) for path in queue.home.glob("jobs/*")] == [1]
    )
    assert queue.add("true") == [done[-1] + 1]


def test_retention_prunes_by_itself(make_queue):
    queue = make_queue(config='retention = "1s"')
    queue.add("echo a", queue.gate())
    until(lambda: [job["id"] for job in queue.jobs()] == [2])
    assert not (queue.home / "jobs/1").exists()
