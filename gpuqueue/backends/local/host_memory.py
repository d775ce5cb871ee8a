"""How much more host memory the jobs can take before something swaps or is killed."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def available_memory() -> int:
    return min([psutil.virtual_memory().available, *map(room_in, _own_cgroups())])


def room_in(cgroup: Path) -> int:
    """As in a container with a memory limit. Cached files do not count as used, since they can be dropped."""
    with suppress(OSError, ValueError, KeyError):  # it has no limit
        limit = int((cgroup / "memory.max").read_text())
        facts = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
        droppable = int(facts["file"]) - int(facts["shmem"])
        return max(0, limit - int((cgroup / "memory.current").read_text()) + droppable)
    return 1 << 62


@cache
def _own_cgroups() -> list[Path]:
    """The daemon's own, and those above it, under cgroup v2."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                own = _CGROUPS / line.removeprefix("0::/")
                return [each for each in (own, *own.parents) if (each / "memory.max").exists()]
    return []
