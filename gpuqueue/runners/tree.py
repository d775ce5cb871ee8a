"""Which attempt a process belongs to, also after its supervisor has died.

A supervisor sets its job's limit on file locks, which Linux has not enforced since 2.4, to a random number:
the attempt's tag. Every descendant inherits it, through `setsid`, `env -i` and re-parenting alike.
"""

import asyncio
import os
import secrets
import signal
import time

import psutil

from gpuqueue.runners.supervisor import RLIMIT_LOCKS, processes, send_signal


def new_tag() -> int:
    return 2**52 + secrets.randbits(52)


def can_tag() -> bool:
    return psutil.Process().rlimit(RLIMIT_LOCKS)[1] == psutil.RLIM_INFINITY


def tag_of(pid: int) -> int | None:
    """None if there is no such process here; a number that is no attempt's tag for an outsider."""
    try:
        return psutil.Process(pid).rlimit(RLIMIT_LOCKS)[0]
    except psutil.AccessDenied:
        return 0
    except (psutil.Error, ValueError, OverflowError):
        return None


def _is_gone(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.Error:
        return True


def _signal_tagged(tag: int, *numbers: int) -> int:
    found = 0
    for pid, _, folder in processes(psutil.pids()):
        if pid != os.getpid() and tag_of(pid) == tag and not _is_gone(pid):
            found += 1
            for number in numbers:
                send_signal(pid, folder, number)
    return found


async def end_tree(tag: int, grace: float) -> None:
    """SIGTERM, then SIGKILL after the grace time. Returns when no process with the tag is left."""
    deadline = time.monotonic() + grace
    await asyncio.to_thread(_signal_tagged, tag, signal.SIGTERM, signal.SIGCONT)
    # One empty scan is not proof: a process may fork and exit while the scan passes it.
    empty_scans = 0
    while empty_scans < 2:
        numbers = (signal.SIGKILL,) if time.monotonic() >= deadline else ()
        empty_scans = 0 if await asyncio.to_thread(_signal_tagged, tag, *numbers) else empty_scans + 1
        await asyncio.sleep(0.05)
