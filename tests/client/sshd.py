"""A real sshd on loopback, whose logins get a test's queue and a home folder of their own."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.harness import free_port, require, until


class Computer:
    """The user's laptop. Its `ssh` is the real one, with a config that names the test's hosts."""

    def __init__(self, folder):
        self.sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        require(self.sshd and shutil.which("ssh"), "sshd and ssh")
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir(parents=True)
        self.key, self.config = folder / "key", folder / "ssh_config"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key], check=True)
        self.config.touch()
        # ssh looks for its config in the account's home, whatever HOME is.
        (folder / "bin").mkdir()
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.config} "$@"\n')
        (folder / "bin/ssh").chmod(0o755)

    def name(self, host, port):
        with self.config.open("a") as config:
            config.write(
                f"Host {host}\n HostName 127.0.0.1\n Port {port}\n User {getpass.getuser()}\n"
                f" IdentityFile {self.key}\n IdentitiesOnly yes\n StrictHostKeyChecking no\n"
                " UserKnownHostsFile /dev/null\n BatchMode yes\n RequestTTY force\n RemoteCommand tmux\n"
            )

    @contextmanager
    def server(self, host, queue, **variables):
        """Yields the file in which it logs each login."""
        port, log = free_port(), self.folder / f"{host}.log"
        self.name(host, port)
        env = {
            name: queue.env[name] for name in ("PATH", "GPUQUEUE_HOME", "GPUQUEUE_GPUS", "STARTED_BY_TEST")
        }
        env |= {"HOME": queue.work} | variables
        settings = [
            f"ListenAddress 127.0.0.1:{port}",
            f"HostKey {self.key}",
            f"AuthorizedKeysFile {self.key}.pub",
            "StrictModes no",
            "PidFile none",
            "DisableForwarding yes",
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in env.items()),
        ]
        (config := self.folder / f"{host}.conf").write_text("\n".join(settings))
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # the system's service makes it, where that runs
        with subprocess.Popen([self.sshd, "-D", "-f", config, "-E", log]) as process:
            try:
                until(lambda: _listens(port) or process.poll() is not None, "sshd to listen")
                assert process.poll() is None, log.read_text()
                yield log
            finally:
                process.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
