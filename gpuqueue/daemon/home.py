"""Taking charge of the state folder: one host, one daemon, one socket."""

import fcntl
import os
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from gpuqueue.model.errors import UnavailableError
from gpuqueue.model.instance import Instance, socket_address

_NETWORK = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "afs",
    "9p",
    "fuse.sshfs",
    "fuse.gluster",
)
_HANDOVER_SECONDS = 3


def network_warning(home: Path) -> str | None:
    real = home.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if not kind.startswith(_NETWORK):
        return None
    return (
        f"{home} is on a network file system ({kind}), where an outage can damage the database. "
        "Set GPUQUEUE_HOME to a folder on a local disk."
    )


@contextmanager
def lock(instance: Instance, *, activated: bool) -> Iterator[None]:
    """While this is held, no other daemon can use the folder. `activated` if systemd holds the socket."""
    instance.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    _mark_for_this_host(instance.home / "host")
    with instance.lock.open("a") as file:
        # A daemon that has just been stopped or killed closes its socket before it lets go of this.
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while not _try_lock(file.fileno()):
            if (not activated and _listens(instance)) or time.monotonic() > deadline:
                raise _taken(instance)
            time.sleep(0.02)
        if not instance.database.exists() and any(instance.jobs.glob("*")):
            raise UnavailableError(
                f"{instance.database} is missing, though {instance.jobs} holds jobs. "
                f"Restore it from a backup; to start afresh, move {instance.home} away."
            )
        yield


@contextmanager
def listen(instance: Instance) -> Iterator[socket.socket]:
    if _listens(instance):
        raise _taken(instance)
    if os.path.lexists(instance.socket):
        found = instance.socket.lstat()
        if not stat.S_ISSOCK(found.st_mode) and found.st_size:
            raise UnavailableError(f"{instance.socket} is in the way, and is not a socket. Move it.")
        instance.socket.unlink()
    with socket.socket(socket.AF_UNIX) as listener:
        with socket_address(instance.socket) as address:
            listener.bind(address)
        instance.socket.chmod(0o600)
        listener.listen(1024)
        yield listener
    instance.socket.unlink(missing_ok=True)  # which tells waiting clients that this was no crash


def _mark_for_this_host(record: Path) -> None:
    """Locks and SQLite's shared memory do not reach across hosts, so the folder says whose it is."""
    host = os.uname().nodename
    try:
        # A link is made atomically, content and all, even on NFS and even on a full disk.
        record.symlink_to(host)
    except FileExistsError:
        if (owner := os.readlink(record)) != host:
            raise UnavailableError(
                f"{record.parent} belongs to the host {owner}, and two hosts cannot share a queue. "
                f"Set GPUQUEUE_HOME to another folder; if this machine was only renamed, remove {record}."
            ) from None


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _listens(instance: Instance) -> bool:
    """Only a refused connection shows that a socket is stale. Any other error is raised."""
    with socket.socket(socket.AF_UNIX) as client, socket_address(instance.socket) as address:
        client.setblocking(False)
        try:
            client.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:
            pass
        except OSError as error:
            raise UnavailableError(
                f"cannot tell whether {instance.socket} is in use: {error.strerror}."
            ) from None
    return True


def _taken(instance: Instance) -> UnavailableError:
    return UnavailableError(f"a daemon is already running in {instance.home}. See `gpuqueue daemon status`.")
