"""Where one queue keeps its files. The daemon and its clients must agree on this."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ACCOUNT = "gpuqueue"  # which the machine's daemon runs as


class Instance(NamedTuple):
    home: Path
    config: Path
    shared: bool = False  # it is the machine's, and not one user's

    @classmethod
    def find(cls, env: Mapping[str, str]) -> "Instance":
        if private := env.get("GPUQUEUE_HOME"):
            home = Path(os.path.abspath(os.path.expanduser(private)))
            return cls(home, home / "config.toml")
        return MACHINE if os.path.lexists(MACHINE.config) else cls.own(env)

    @classmethod
    def own(cls, env: Mapping[str, str]) -> "Instance":
        def base(variable: str, default: str) -> Path:
            value = env.get(variable, "")
            return (Path(value) if os.path.isabs(value) else Path.home() / default) / "gpuqueue"

        # A home folder is often mounted on several machines, and each needs a queue of its own.
        home = base("XDG_STATE_HOME", ".local/state") / os.uname().nodename
        return cls(home, base("XDG_CONFIG_HOME", ".config") / "config.toml")

    @property
    def database(self) -> Path:
        return self.home / "queue.db"

    @property
    def jobs(self) -> Path:
        return self.home / "jobs"

    def folder(self, job: int, name: int | str) -> Path:
        """Of one of the job's attempts, or of one of its hooks."""
        return self.jobs / str(job) / str(name)

    @property
    def log(self) -> Path:
        return self.home / "daemon.log"

    @property
    def lock(self) -> Path:
        return self.home / "daemon.lock"

    @property
    def socket(self) -> Path:
        return (Path("/run/gpuqueue") if self.shared else self.home) / "gpuqueue.sock"

    @property
    def launcher(self) -> Path:
        """Where the service's other socket is, if it has been installed."""
        return self.socket.with_name("launcher.sock")


MACHINE = Instance(Path("/var/lib/gpuqueue"), Path("/etc/gpuqueue/config.toml"), shared=True)


@contextmanager
def socket_address(socket: Path) -> Iterator[str]:
    """A name for the socket that fits in an address's 107 bytes, however long its folder's path is."""
    if len(os.fsencode(socket)) <= 107:
        yield str(socket)
        return
    folder = os.open(socket.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{socket.name}"
    finally:
        os.close(folder)


def lingers(user: str) -> bool:
    """Otherwise the user's systemd, and every job under it, ends when they log out."""
    return os.path.exists(f"/var/lib/systemd/linger/{user}")
