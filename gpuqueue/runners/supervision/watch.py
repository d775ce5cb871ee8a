"""Starts the job and stays with it until its whole process tree is gone."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import time
from contextlib import suppress

from gpuqueue.runners.supervision.children import AILMENTS, become_job, become_sidecar
from gpuqueue.runners.supervision.output import RETRY_SECONDS, Log
from gpuqueue.runners.supervision.processes import signal_descendants, tagged
from gpuqueue.runners.supervision.redirects import Redirects
from gpuqueue.runners.supervision.status import Reporter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PREEMPT = b"p"  # in the FIFO; any other byte is a plain stop
ENDINGS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
FIRST_LOOK, SOON = 0.03, 0.25
RESTART_SECONDS = 1.0
LINGER_SECONDS = 0.5  # for a `tee` or the like to finish by itself after the command has exited


def supervise(order: dict[str, Any], control: int, log: Log, redirects: Redirects) -> dict[str, Any]:
    """A service that crashes or sickens starts again in place, so that it keeps its GPUs and ports."""
    ends_at = time.monotonic() + (order["time"] or float("inf"))
    order["restarts"] = order["service"]["restarts"] if order["service"] else 0
    while True:
        record = Watch(order, control, log, redirects, ends_at).run()
        ailing = record["stopped"] == "unhealthy" or (record["status"] and not record["stopped"])
        if not ailing or not order["restarts"]:
            return record
        order["restarts"] -= 1
        log.write(
            f"gpuqueue: restarting the service; restarts left after this: {order['restarts']}\n".encode()
        )
        if select.select([control], [], [], RESTART_SECONDS)[0]:
            return record | {"stopped": "stop"}


class Watch:
    """One run of the command."""

    def __init__(
        self, order: dict[str, Any], control: int, log: Log, redirects: Redirects, ends_at: float
    ) -> None:
        self.order, self.control, self.log, self.redirects = order, control, log, redirects
        self.woken, self.wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        # A pipe and not the file itself, which `echo > /dev/stderr` would truncate.
        self.output, self.job_output = os.pipe()
        self.sources = [self.output, control, self.woken]
        self.job = 0
        self.sidecar: int | None = None
        self.status: int | None = None
        self.stopped: str | None = None  # why, unless it ended by itself
        self.left: int | None = None  # set if processes outlasted the command
        self.began = time.monotonic()
        self.look_at, self.term_at = self.began + FIRST_LOOK, ends_at
        self.poll_at = self.look_at
        self.kill_at: float | None = None
        self.has_killed = False
        self.reporter = Reporter(log, redirects)

    def run(self) -> dict[str, Any]:
        """Returns once no process of the job is left."""
        self.start()
        with suppress(ChildProcessError):
            while True:
                self.step()
        with suppress(BlockingIOError):
            self.log.write(os.read(self.output, fcntl.fcntl(self.output, fcntl.F_GETPIPE_SZ)))
        self.reporter.finish()
        signal.set_wakeup_fd(-1)
        signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)  # until a restart listens for them again
        for descriptor in (self.woken, self.wake, self.output, self.job_output):
            os.close(descriptor)
        return {"status": self.status, "stopped": self.stopped, "left": self.left}

    def start(self) -> None:
        signal.set_wakeup_fd(self.wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *ENDINGS):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self.job = os.fork()
        if self.job == 0:
            become_job(self.order, self.job_output)
        self.sidecar = os.fork() if self.order["service"] or self.order["alarm"] else None
        if self.sidecar == 0:
            become_sidecar(self.order, self.log, self.job, self.term_at, self.job_output)
        os.set_blocking(self.output, False)

    def step(self) -> None:
        """Waits for the next event or deadline. Raises ChildProcessError when no child is left."""
        wait = min(self.term_at if self.kill_at is None else self.kill_at, self.look_at, self.poll_at)
        wait -= time.monotonic()
        wait = min(wait, RETRY_SECONDS) if self.log.pending else wait
        ready = select.select(self.sources, [], [], max(0, wait))[0]
        if self.output in ready:
            self.log.take_from(self.output)
        else:
            self.log.write()
        signals = set(os.read(self.woken, 4096)) if self.woken in ready else set()
        cause, grace = "interrupted" if signals & ENDINGS else None, self.order["grace"]
        if self.control in ready:
            cause, grace = self.read_control()
        if cause:
            self.order["restarts"] = 0
        # Before reaping: at a shutdown the job gets its own SIGTERM in the same instant.
        if cause == "interrupted" and self.status is None:
            self.stopped = self.stopped or cause
        try:
            while signals and (child := os.waitpid(-1, os.WNOHANG))[0]:
                ailment = self.reaped(child[0], os.waitstatus_to_exitcode(child[1]))
                cause = cause or ailment
        finally:
            if self.order["service"] and (cause or self.stopped or self.status is not None):
                with suppress(OSError):
                    os.unlink(f"{self.log.folder}/ready")
        self.look_if_due(now := time.monotonic())
        self.end_if_due(now, cause, grace)

    def look_if_due(self, now: float) -> None:
        if now >= self.look_at:
            pids = tagged(self.order["tag"])
            self.redirects.look(pids)
            self.reporter.look(pids)
            self.look_at = now + self.reporter.patience(now)
        elif now >= self.poll_at:
            self.redirects.poll()
        else:
            return
        self.poll_at = now + self.redirects.patience
        if self.redirects.has_unseen_writer:
            self.look_at = min(self.look_at, now + SOON)

    def read_control(self) -> tuple[str, float]:
        """Why the job is to end, and its grace time."""
        if not (word := os.read(self.control, 4096)):  # the launcher has died
            self.sources.remove(self.control)
        grace = self.order["preempt_grace" if word.endswith(PREEMPT) else "grace"]
        return "stop" if word else "interrupted", grace

    def reaped(self, child: int, status: int) -> str | None:
        """Returns what ails the service, if that child was the sidecar."""
        if child == self.sidecar:
            self.sidecar = None
            return AILMENTS.get(status)
        if child == self.job and self.status is None:
            if self.sidecar:
                os.kill(self.sidecar, signal.SIGKILL)
            self.status, self.term_at = status, min(self.term_at, time.monotonic() + LINGER_SECONDS)
        return None

    def end_if_due(self, now: float, cause: str | None, grace: float) -> None:
        """SIGTERM once, and after the grace time SIGKILL until nothing is left."""
        if self.kill_at is None:
            if cause or now >= self.term_at:
                if self.status is None:
                    self.stopped = cause or "timeout"
                else:
                    self.left = 1
                self.leave_mps(everyone=False)
                signal_descendants(signal.SIGTERM, signal.SIGCONT)
                self.kill_at = now + grace
        elif now >= self.kill_at:
            if not self.has_killed:
                self.leave_mps(everyone=True)
            signal_descendants(signal.SIGKILL)
            self.kill_at, self.has_killed = now + 0.05, True
        elif cause:  # as when a job that is being preempted is cancelled
            self.kill_at = min(self.kill_at, now + grace)

    def leave_mps(self, *, everyone: bool) -> None:
        if self.order.get("mps"):  # an older daemon does not say
            from gpuqueue.runners.supervision import mps  # slow to load, and seldom needed

            pids = [pid for pid in tagged(self.order["tag"]) if everyone or mps.dies_of_sigterm(pid)]
            mps.release(pids, self.order["env"])
