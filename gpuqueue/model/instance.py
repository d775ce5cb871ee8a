"""Where one queue keeps its files. The daemon and its clients must agree on this."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SOCKET_NAME = "gpuqueue.sock"


@dataclass(frozen=True)
class Instance:
    home: Path
    config: Path

    @classmethod
    def find(cls, env: Mapping[str, str]) -> "Instance":
        if private := env.get("GPUQUEUE_HOME"):
            home = Path(os.path.abspath(os.path.expanduser(private)))
            return cls(home, home / "config.toml")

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

    @property
    def log(self) -> Path:
        return self.home / "daemon.log"

    @property
    def lock(self) -> Path:
        return self.home / "daemon.lock"

    @property
    def socket(self) -> Path:
        return self.home / SOCKET_NAME

    @contextmanager
    def socket_address(self) -> Iterator[str]:
        """A name for the socket that fits in an address's 107 bytes, however long the folder's path is."""
        if len(os.fsencode(self.socket)) <= 107:
            yield str(self.socket)
            return
        folder = os.open(self.home, os.O_PATH | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
        finally:
            os.close(folder)
