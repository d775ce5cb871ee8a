"""Attempts on this machine: start each at most once, and learn how it ended, whoever started it.

An attempt's `control` FIFO is its lock, its stop button and its sign of life. The daemon opens and locks
it, and hands that descriptor to the supervisor. While any process holds it, a byte written there stops
the attempt; once none does, a writer is told so at once, and the folder's records are final.
"""

import asyncio
import errno
import fcntl
import json
import marshal
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuqueue.model.job import Attempt, Job, Launch, Outcome
from gpuqueue.model.states import Reason
from gpuqueue.runners import supervisor
from gpuqueue.runners.diagnosis import ExitRecord, diagnose, last_line, pipes_to_tee, redirects
from gpuqueue.runners.logs import Log
from gpuqueue.runners.tree import end_tree

REDIRECTED = "redirected"  # in a failed attempt's folder: the ends of the files that it wrote its output to
_TAIL = 256 << 10


def find_bash() -> str | None:
    return shutil.which("bash", path="/bin:/usr/bin") or shutil.which("bash")


@dataclass(frozen=True)
class _Spare:
    """A supervisor that is started and waits for its order, which takes Python's start-up off the hand-over."""

    process: "subprocess.Popen[bytes]"
    channel: socket.socket

    @classmethod
    def spawn(cls) -> "_Spare":
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.callback(ours.close)
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", supervisor.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                # Some builds of Python cannot start without it.
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
            on_failure.pop_all()
        return cls(process, ours)


class LocalRunner:
    def __init__(self, root: Path, grace: float, log_cap: int | None) -> None:
        self._root, self._grace, self._log_cap = root, grace, log_cap
        self.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._bash = find_bash() or "/bin/bash"
        self._spare: _Spare | None = None
        self._supervisors: dict[int, subprocess.Popen[bytes]] = {}

    def folder(self, job: int, number: int) -> Path:
        return self._root / str(job) / str(number)

    def keep_spare(self, wanted: bool) -> None:
        if self._spare and (not wanted or self._spare.process.poll() is not None):
            self._spare.channel.close()
            self._spare.process.kill()
            self._spare.process.wait()
            self._spare = None
        if wanted and not self._spare:
            self._spare = _Spare.spawn()

    def start(self, attempt: Attempt, job: Job, launch: Launch) -> None:
        """Call it once the attempt is committed. If it raises OSError, nothing has run."""
        folder = self.folder(attempt.job, attempt.number)
        if (folder / "started").exists():  # another job's, from before the database was restored
            folder.rename(f"{folder}.before-{attempt.tag}")
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.mkfifo(folder / "control", 0o600)
        order = {
            "folder": str(folder),
            "bash": self._bash,
            "setup": launch.setup + ("\nset -o pipefail" if pipes_to_tee(job.command) else ""),
            "command": job.command,
            "cwd": job.cwd,
            "env": launch.env,
            "umask": launch.umask,
            "ulimits": launch.ulimits,
            "cores": attempt.grant.cores,
            "tag": attempt.tag,
            "time": job.request.time,
            "grace": self._grace,
            "log_cap": self._log_cap,
            "redirects": redirects(job.expanded, job.cwd, launch.env),
        }
        with (
            open(folder / "control", "r+b", buffering=0) as control,
            open(os.memfd_create("order"), "wb") as file,
        ):
            fcntl.flock(control, fcntl.LOCK_EX | fcntl.LOCK_NB)
            marshal.dump(order, file)
            file.seek(0)
            self.keep_spare(True)
            assert self._spare
            spare, self._spare = self._spare, None
            self._supervisors[attempt.id] = spare.process
            with spare.channel:
                socket.send_fds(spare.channel, [b"\n"], [control.fileno(), file.fileno()])

    def stop(self, attempt: Attempt) -> None:
        """Asks its supervisor, if it has one, to end it. Asking twice does no harm."""
        if (control := self._open_control(attempt)) is not None:
            with suppress(BrokenPipeError, BlockingIOError):
                os.write(control, b"\n")
            os.close(control)

    async def ended(self, attempt: Attempt) -> bool:
        """Returns when no process of the attempt is left; true if its supervisor was still alive at first."""
        if (control := self._open_control(attempt)) is not None:
            loop, released = asyncio.get_running_loop(), asyncio.Event()
            loop.add_reader(control, released.set)
            try:
                await released.wait()
            finally:
                loop.remove_reader(control)
                os.close(control)
        if process := self._supervisors.pop(attempt.id, None):
            asyncio.get_running_loop().run_in_executor(None, process.wait)
        folder = self.folder(attempt.job, attempt.number)
        if attempt.boot_id == self.boot_id and not _exit_record(folder):
            await end_tree(attempt.tag, self._grace)
        with suppress(OSError):
            (folder / "control").unlink()
        return control is not None

    def outcome(self, attempt: Attempt) -> Outcome | None:
        """How an attempt that has `ended` did so. None if it never ran."""
        folder = self.folder(attempt.job, attempt.number)
        output = Log.open(folder).tail(_TAIL)
        if record := _exit_record(folder):
            output += Log.open(folder / REDIRECTED).tail(4 * _TAIL)
            return diagnose(record, output, on_gpu=bool(attempt.grant.gpus))
        # Even without `started`, which a power cut can lose: better not run than run twice.
        if attempt.boot_id != self.boot_id:
            return Outcome(Reason.INTERRUPTED, time.time(), None, "the machine restarted", last_line(output))
        if (folder / "started").exists():
            return Outcome(Reason.LOST, time.time(), None, "its supervisor was killed", last_line(output))
        return None

    def remove(self, jobs: Iterable[int]) -> None:
        for job in jobs:
            shutil.rmtree(self._root / str(job), ignore_errors=True)

    def _open_control(self, attempt: Attempt) -> int | None:
        try:
            return os.open(self.folder(attempt.job, attempt.number) / "control", os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT, errno.ENOTDIR):
                return None
            raise


def _exit_record(folder: Path) -> ExitRecord | None:
    try:
        return ExitRecord(**json.loads((folder / "exit").read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return None
