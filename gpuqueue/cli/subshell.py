"""A shell that takes all that it started with it, and nothing else: this command may have started the daemon."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress

import psutil

from gpuqueue.cli.terminal import notice
from gpuqueue.model.errors import InputError

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_GRACE_SECONDS = 5
ENDED = 124  # its exit status when it was told to end


def start(env: Mapping[str, str]) -> int:
    """Returns a child that exits as the shell did, once nothing of it is left. SIGTERM or our own end ends it."""
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)  # these are the shell's
    if pid := os.fork():
        return pid
    status = 1
    try:
        status = _keep(env)
    finally:
        os._exit(status)


def _keep(env: Mapping[str, str]) -> int:
    told: list[int] = []
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, _: told.append(number))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
    try:
        shell = subprocess.Popen([program := env.get("SHELL") or "bash"], env=env)
    except OSError as error:
        notice(f"cannot start {program}: {error.strerror}. Set SHELL to a shell.")
        return InputError.exit_status
    while shell.poll() is None and not told:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(0.2)
    status = shell.poll()
    _end_descendants()
    return ENDED if status is None else status if status >= 0 else 128 - status


def _end_descendants() -> None:
    numbers = [signal.SIGHUP, signal.SIGTERM, signal.SIGCONT]
    for _ in range(3):
        family = psutil.Process().children(recursive=True)
        for process in family:
            with suppress(psutil.Error):
                for number in numbers:
                    process.send_signal(number)
        psutil.wait_procs(family, _GRACE_SECONDS)
        numbers = [signal.SIGKILL]
