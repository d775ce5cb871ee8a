"""What systemd's login manager does to a user's jobs when they log out."""

import asyncio
import os
import pwd
import subprocess
from contextlib import suppress

from gpuqueue.engine.backend import Check
from gpuqueue.model.instance import Instance, lingers
from gpuqueue.runners.launcher import account

_MANAGER = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_DELETES = (
    "deletes the shared memory of running jobs, which ends data loaders and vLLM (logind has RemoveIPC=yes)"
)


async def logout_checks(instance: Instance, *, has_service: bool) -> list[Check]:
    """None where logind does not run."""
    settings = await asyncio.to_thread(_ask, "RemoveIPC", "KillUserProcesses")
    if settings is None:
        return []
    removes_ipc, kills = settings
    if instance.shared:
        problem = f"{_DELETES}. Run `sudo gpuqueue service install --system` again" if removes_ipc else None
    else:
        problem = _own_problem(removes_ipc=removes_ipc, kills=kills, has_service=has_service)
    if problem:
        return [Check("logout", "warning", f"logging out {problem}.")]
    return [Check("logout", "ok", "jobs go on, with their shared memory, when their user logs out")]


def _own_problem(*, removes_ipc: bool, kills: bool, has_service: bool) -> str | None:
    try:
        user = account(os.getuid()).pw_name
    except ValueError:  # logind leaves the shared memory of root and of system accounts alone
        user, removes_ipc = pwd.getpwuid(os.getuid()).pw_name, False
    linger = f"`loginctl enable-linger {user}`"
    if kills and not has_service:
        remedy = f"Run {linger} and `gpuqueue service install --user`"
        return f"ends the daemon and its jobs (logind has KillUserProcesses=yes). {remedy}"
    if lingers(user):
        return None
    if has_service:
        return f"ends the daemon and its jobs. Run {linger}"
    return f"{_DELETES}. Run {linger}" if removes_ipc else None


def _ask(*names: str) -> list[bool] | None:
    if not os.path.isdir("/run/systemd/system"):
        return None
    with suppress(OSError, subprocess.SubprocessError):
        command = ["busctl", "get-property", *_MANAGER, *names]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout
        return [line.split()[-1] == "true" for line in answer.splitlines()]
    return None
