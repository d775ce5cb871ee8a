"""Whether the state folder's disk has room, and a reserve for the commands that make room."""

import shutil
from contextlib import suppress
from pathlib import Path

from gpuqueue.model.errors import StorageError
from gpuqueue.model.units import MIB

_LEAST_FREE = MIB
_RESERVE = MIB // 2


class Disk:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._reserve = home / "reserve"

    @property
    def full(self) -> bool:
        return shutil.disk_usage(self._home).free < _LEAST_FREE

    def require_room(self) -> None:
        if self.full:
            raise StorageError(
                f"the disk that holds {self._home} is full, so no job can be added or started. "
                "Free some space there, and the queue goes on by itself. `gpuqueue prune --all` removes the logs of "
                "all jobs that have ended."
            )

    def keep_reserve(self) -> None:
        with suppress(OSError):
            if not self._reserve.exists() and shutil.disk_usage(self._home).free > _LEAST_FREE + _RESERVE:
                self._reserve.write_bytes(b"\xff" * _RESERVE)

    def spend_reserve_if_full(self) -> None:
        """So that the job which filled the disk can still be cancelled."""
        if self.full:
            self._reserve.unlink(missing_ok=True)
