"""A real Slurm in a folder: munge, a controller and two nodes, on loopback, with no cgroups."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.harness import free_port, until

PATH = f"{os.environ['PATH']}:/usr/sbin"
NODES = ("n1", "n2")
# Slurm takes a GPU for real only if its file is a character device, and numbers it by the file's name.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/urandom")

_CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
KillWait=2
MessageTimeout=4
{settings}
NodeName=DEFAULT CPUs=8 RealMemory=8000
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} Gres=gpu:a100:2 Features=fast
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} Gres=gpu:rtx_4090:2
PartitionName=main Nodes=ALL Default=YES
PartitionName=other Nodes=n2
PartitionName=closed Nodes=ALL State=DOWN
"""
_ACCOUNTING = """\
AuthInfo=socket={folder}/munge.sock
DbdHost={host}
DbdAddr=127.0.0.1
DbdPort={ports[3]}
SlurmUser={user}
PidFile={folder}/accounting.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={ports[4]}
StorageUser={user}
"""


def is_installed(*programs):
    return all(
        shutil.which(name, path=PATH) for name in programs or ("munged", "slurmctld", "slurmd", "sbatch")
    )


class Cluster:
    """Jobs in the partition `closed` wait until it is opened."""

    def __init__(self, settings="", *, accounting=False):
        self._settings, self._accounting = settings, accounting
        self._daemons = {}

    def __enter__(self):
        # Not under pytest's folder: munge wants every parent of its socket open to all, and a short path.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="gpuqueue-slurm-"))
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        try:
            self._configure()
            self.start_controller()
            for node in NODES:
                self._start(node, "slurmd", "-D", "-N", node)
            self._await(lambda: self.run("sinfo", "-hN", "-pmain", "-o%T").split() == ["idle"] * len(NODES))
        except BaseException:
            self.__exit__()
            raise
        return self

    def _configure(self):
        folder = self.folder
        folder.chmod(0o755)
        facts = {"folder": folder, "user": getpass.getuser(), "host": socket.gethostname().partition(".")[0]}
        facts["ports"] = ports = [free_port() for _ in range(5)]
        settings = self._settings
        if self._accounting:
            settings += (
                "\nAccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1"
                f"\nAccountingStoragePort={ports[3]}\nAccountingStoragePass={folder}/munge.sock"
            )
        (folder / "slurm.conf").write_text(_CONFIG.format(settings=settings, **facts))
        gres = ""
        for number, (node, kind) in enumerate(zip(NODES, ("a100", "rtx_4090"), strict=True)):
            (folder / node).mkdir()
            for index in range(2):
                (folder / f"{node}-gpu{index}").symlink_to(_DEVICES[2 * number + index])
            gres += f"NodeName={node} Name=gpu Type={kind} File={folder}/{node}-gpu[0-1]\n"
        (folder / "gres.conf").write_text(gres)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        self._start("munge", "munged", "-F", "-f", *(f"--{k}={folder}/munge.{v}" for k, v in files.items()))
        self._await((folder / "munge.sock").exists)
        if self._accounting:
            self._start_accounting(facts)

    def _start_accounting(self, facts):
        data = ["--no-defaults", f"--datadir={self.folder}/db", f"--user={facts['user']}"]
        self.run("mariadb-install-db", *data, check=True)
        where = [f"--socket={self.folder}/db.sock", f"--port={facts['ports'][4]}", "--bind-address=127.0.0.1"]
        self._start("database", "mariadbd", *data, *where, "--skip-grant-tables")
        self._await((self.folder / "db.sock").exists)
        (self.folder / "slurmdbd.conf").write_text(_ACCOUNTING.format(**facts))
        (self.folder / "slurmdbd.conf").chmod(0o600)
        self._start("accounting", "slurmdbd", "-D")
        self._await(lambda: "Adding" in self.run("sacctmgr", "-i", "add", "cluster", "test"))

    def _start(self, name, *words):
        with open(self.folder / f"{name}.log", "ab") as log:
            self._daemons[name] = subprocess.Popen(
                words, env={"PATH": PATH} | self.env, cwd=self.folder, stdout=log, stderr=log
            )

    def _await(self, condition):
        def has_died():
            return any(daemon.poll() is not None for daemon in self._daemons.values())

        try:
            until(lambda: has_died() or condition())
            assert not has_died()
        except AssertionError:
            logs = (f"{log.name}:\n{log.read_text()[-2000:]}" for log in self.folder.glob("*.log"))
            raise AssertionError("Slurm did not start.\n" + "\n".join(logs)) from None

    def start_controller(self):
        self._start("controller", "slurmctld", "-D")
        self._await(lambda: "is UP" in self.run("scontrol", "ping"))

    def stop_controller(self):
        self._daemons["controller"].terminate()
        self._daemons.pop("controller").wait(60)

    def signal_controller(self, number):
        self._daemons["controller"].send_signal(number)

    def run(self, *words, check=False, **options):
        done = subprocess.run(words, env={"PATH": PATH} | self.env, capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def waiting(self, fields="%i"):
        """A line for each job or task that has not ended."""
        return self.run("squeue", "-hr", f"-o{fields}", check=True).splitlines()

    def open(self):
        self.run("scontrol", "update", "PartitionName=closed", "State=UP", check=True)

    def _processes(self):
        """Also slurmstepd and the jobs, which are nobody's children."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_ours = process.environ().get("SLURM_CONF") == self.env["SLURM_CONF"]
                if process.pid != os.getpid() and (is_ours or process.cwd().startswith(str(self.folder))):
                    found.append(process)
        return found

    def __exit__(self, *_):
        def none_left():
            for process in (left := self._processes()):
                with suppress(psutil.Error):
                    process.kill()
            return not left

        until(none_left, "Slurm's processes to end")
        for daemon in self._daemons.values():
            daemon.kill()
            daemon.wait()
        shutil.rmtree(self.folder)
