"""Runs one attempt, and outlives the daemon: it owns the log, the time limit and the whole process tree.

It is started with `python -I -S` before it is needed, and then sleeps on standard input, a Unix socket.
One message brings three descriptors: the attempt's locked `control` FIFO, a file that holds the order, and
the attempt's folder. Under the service, the launcher takes that message and calls `run` instead.
It imports only the standard library, and of that neither `json`, `typing` nor `socket`, which together would
double the cost of starting it.
"""

from __future__ import annotations

import _socket
import ctypes
import fcntl
import marshal
import os
import resource
import select
import signal
import sys
import time
from contextlib import contextmanager, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, NoReturn

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
SYS_PIDFD_SEND_SIGNAL = 424
RLIMIT_LOCKS = 10
PREEMPT = b"p"  # in the FIFO; any other byte is a plain stop

CHUNK = 256 << 10
LEAST_FREE = 768 << 10  # of the disk is left to the database, so that the job can still be cancelled
BACKLOG = 8 << 20  # output kept in memory while the disk is full
TAIL = 64 << 10
MOST_REDIRECTS = 16
FIRST_LOOK, LONGEST_BETWEEN_LOOKS = 0.03, 2.0
RETRY_SECONDS = 0.25
RESTART_SECONDS = 1.0
AILMENTS = {3: "unready", 4: "unhealthy"}  # by the sidecar's exit status
LINGER_SECONDS = 0.5  # for a `tee` or the like to finish by itself after the command has exited
LONGEST_ARGUMENT = 100_000  # the kernel refuses one of 128 KiB

libc = ctypes.CDLL(None, use_errno=True)


class Log:
    """Output in segments: `log` from its start, `log.N` from byte N. A gap between two is a cut."""

    def __init__(self, folder: str, cap: int | None) -> None:
        self.folder, self.cap = folder, cap
        self.pending = bytearray()
        self.offset = 0  # of the first pending byte
        self.file: int | None = None
        self.end = 0  # of the open segment
        self.tails: list[str] = []
        self.copy: int | None = None

    def copy_to(self, path: str, umask: int) -> None:
        own = os.umask(umask)
        try:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            self.copy = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o666)
        finally:
            os.umask(own)

    def write(self, data: bytes = b"") -> None:
        if self.copy is not None and data:
            with suppress(OSError):
                os.write(self.copy, data)
        self.pending += data
        try:
            while self.pending and self.has_room():
                file = self.segment()
                written = os.write(file, self.pending[: min(CHUNK, self.end - self.offset)])
                del self.pending[:written]
                self.offset += written
        except OSError:
            pass
        if len(self.pending) > BACKLOG:
            self.cut(len(self.pending) - BACKLOG // 2)

    def has_room(self) -> bool:
        disk = os.statvfs(self.folder)
        return disk.f_bavail * disk.f_frsize >= LEAST_FREE or not disk.f_blocks

    def cut(self, size: int) -> None:
        del self.pending[:size]
        self.offset, self.end = self.offset + size, 0

    def finish(self, control: int, *, patient: bool) -> None:
        """Waits for room for the rest, unless or until the job is cancelled."""
        while self.pending and patient and os.path.exists(f"{self.folder}/started"):
            patient = not select.select([control], [], [], RETRY_SECONDS)[0]
            self.write()
        if self.pending:
            self.cut(len(self.pending))
            with suppress(OSError):
                self.segment()  # empty, so that the cut shows

    def segment(self) -> int:
        if self.file is not None and self.offset < self.end:
            return self.file
        path = f"{self.folder}/log.{self.offset}" if self.offset else f"{self.folder}/log"
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        if self.file is not None:
            os.close(self.file)
        self.file = file
        self.end = self.offset + (self.cap // (4 if self.offset else 2) if self.cap else sys.maxsize // 2)
        if self.cap and self.offset:
            self.tails.append(path)
            if len(self.tails) > 2:
                os.unlink(self.tails.pop(0))
        return file


class Redirects:
    """The files to which the job sends its output, and in which an out-of-memory error would go unseen."""

    def __init__(self, named: list[tuple[str, bool]], tag: int) -> None:
        self.tag, self.began = tag, time.time()
        self.starts: dict[str, int] = {}  # where in each the job's own output begins
        for path, appends in named:
            self.add(path, appends)

    def add(self, path: str, appends: bool) -> None:
        if path not in self.starts and len(self.starts) < MOST_REDIRECTS:
            self.starts[path] = os.path.getsize(path) if appends and os.path.isfile(path) else 0

    def look(self) -> None:
        """Finds those that its command line does not show."""
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                for stream in (1, 2) if resource.prlimit(int(pid), RLIMIT_LOCKS)[0] == self.tag else ():
                    if os.path.isfile(path := os.readlink(f"/proc/{pid}/fd/{stream}")):
                        with open(f"/proc/{pid}/fdinfo/{stream}", "rb") as info:
                            self.add(path, bool(int(info.read().split()[3], 8) & os.O_APPEND))

    def save_ends(self, folder: str) -> None:
        """The one written to last comes last."""
        found = []
        for path, start in self.starts.items():
            with suppress(OSError):
                if os.path.isfile(path) and (changed := os.path.getmtime(path)) >= self.began - 1:
                    with open(path, "rb") as file:
                        file.seek(max(start, os.path.getsize(path) - TAIL))
                        found.append((changed, file.read(TAIL)))
        if found:
            with suppress(OSError):
                os.mkdir(folder)
                with open(f"{folder}/log", "wb") as saved:
                    saved.writelines(end for _, end in sorted(found))


def parent_of(folder: int) -> int:
    file = os.open("stat", os.O_RDONLY, dir_fd=folder)
    try:
        return int(os.read(file, 4096).rpartition(b")")[2].split()[1])
    finally:
        os.close(file)


def processes(pids: list[int]) -> Iterator[tuple[int, int, int]]:
    """Each one's pid, parent, and folder in /proc, which names that very process even if its pid is reused."""
    for pid in pids:
        try:
            folder = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            continue
        try:
            yield pid, parent_of(folder), folder
        except (OSError, IndexError):
            pass
        finally:
            os.close(folder)


def send_signal(pid: int, folder: int, number: int) -> None:
    # Through libc, because conda's and other portable builds of Python leave out the pidfd functions.
    failed = libc.syscall(SYS_PIDFD_SEND_SIGNAL, folder, number, None, 0)
    if failed and ctypes.get_errno() != 3:  # anything but ESRCH: a kernel before 5.1, or a sandbox
        with suppress(OSError):
            os.kill(pid, number)


def signal_descendants(*numbers: int) -> None:
    children: dict[int, list[int]] = {}
    for pid, parent, _ in processes([int(name) for name in os.listdir("/proc") if name.isdigit()]):
        children.setdefault(parent, []).append(pid)
    family = [os.getpid()]
    for pid in family:
        family += children.pop(pid, [])
    members = set(family)
    for pid, parent, folder in processes(family[1:]):
        for number in numbers if parent in members else ():
            send_signal(pid, folder, number)


def lower(*limits: int) -> int:
    return min((limit for limit in limits if limit >= 0), default=-1)


def become_job(order: dict[str, Any], output: int) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.umask(order["umask"])
        with suppress(ValueError, OSError):
            resource.setrlimit(RLIMIT_LOCKS, (order["tag"], resource.getrlimit(RLIMIT_LOCKS)[1]))
        if cores := order["cores"] or order["affinity"]:
            os.sched_setaffinity(0, cores)
        # Set-up goes through a descriptor since it may export secrets, and arguments are public.
        script, command = order["setup"], order["command"]
        if len(command.encode()) > LONGEST_ARGUMENT:
            script, command = f"{script}\n{command}", ""
        if script:
            with open(os.memfd_create("setup"), "wb") as file:
                file.write(script.encode())
                file.flush()
                text = fcntl.fcntl(file, fcntl.F_DUPFD, 200)
            os.lseek(text, 0, os.SEEK_SET)
            command = f'eval "exec {text}<&-; $(</dev/fd/{text})"' + (f"\n{command}" if command else "")
        env = {
            name.encode(errors="surrogateescape"): value.encode(errors="surrogateescape")
            for name, value in order["env"].items()
        }
        for name in order["ulimits"] | order["hard_ulimits"]:
            soft, hard = resource.getrlimit(kind := getattr(resource, f"RLIMIT_{name.upper()}"))
            hard = lower(hard, order["hard_ulimits"].get(name, -1))
            resource.setrlimit(kind, (lower(hard, order["ulimits"].get(name, soft)), hard))
        os.execve(order["bash"], [b"bash", b"--norc", b"-c", b"--", command.encode()], env)
    except BaseException as error:
        os.write(2, f"gpuqueue: cannot start bash: {error}\n".encode(errors="replace"))
    os._exit(126)


def become_sidecar(order: dict[str, Any], log: Log, job: int, ends_at: float, output: int) -> NoReturn:
    try:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # it holds the attempt's lock too
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        import runpy

        sidecar = runpy.run_path(f"{os.path.dirname(__file__)}/sidecar.py")["Sidecar"](
            order,
            log.folder,
            log.offset + len(log.pending),
            lambda text, to: become_job(order | {"command": text}, to),
        )
        ailment = sidecar.watch(job, ends_at, output)
        os._exit(next((status for status, name in AILMENTS.items() if name == ailment), 0))
    except BaseException as error:
        os.write(output, f"\ngpuqueue: it cannot be watched: {error!r}\n".encode())
    os._exit(min(AILMENTS))


def supervise(
    order: dict[str, Any], control: int, log: Log, redirects: Redirects, ends_at: float
) -> dict[str, Any]:
    """Returns once no process of the job is left."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    endings = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
    for number in (signal.SIGCHLD, *endings):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # A pipe and not the file itself, which `echo > /dev/stderr` would truncate.
    output, job_output = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, CHUNK)
    job = os.fork()
    if job == 0:
        become_job(order, job_output)
    sidecar = os.fork() if order["service"] or order["alarm"] else None
    if sidecar == 0:
        become_sidecar(order, log, job, ends_at, job_output)
    os.set_blocking(output, False)

    status: int | None = None
    stopped: str | None = None
    left: int | None = None
    began = time.monotonic()
    look_at = began + FIRST_LOOK
    term_at = ends_at
    kill_at: float | None = None
    sources = [output, control, woken]
    while True:
        wait = min(term_at if kill_at is None else kill_at, look_at) - time.monotonic()
        wait = min(wait, RETRY_SECONDS) if log.pending else wait
        ready = select.select(sources, [], [], max(0, wait))[0]
        log.write(os.read(output, CHUNK) if output in ready else b"")
        signals = set(os.read(woken, 4096)) if woken in ready else set()
        cause = "interrupted" if signals & endings else None
        grace = order["grace"]
        if control in ready:
            word = os.read(control, 4096)
            cause = "stop" if word else "interrupted"  # an end of file is the launcher's death
            if word.endswith(PREEMPT):
                grace = order["preempt_grace"]
            elif not word:
                sources.remove(control)
        if cause:
            order["restarts"] = 0
        # Before reaping: at a shutdown the job gets its own SIGTERM in the same instant.
        if cause == "interrupted" and status is None:
            stopped = stopped or cause
        try:
            while signals and (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == sidecar:
                    sidecar, cause = None, cause or AILMENTS.get(os.waitstatus_to_exitcode(child[1]))
                elif child[0] == job and status is None:
                    if sidecar:
                        os.kill(sidecar, signal.SIGKILL)
                    status = os.waitstatus_to_exitcode(child[1])
                    term_at = min(term_at, time.monotonic() + LINGER_SECONDS)
        except ChildProcessError:
            break
        finally:
            if order["service"] and (cause or stopped or status is not None):
                with suppress(OSError):
                    os.unlink(f"{log.folder}/ready")
        now = time.monotonic()
        if now >= look_at:
            redirects.look()
            look_at = now + min((now - began) / 2, LONGEST_BETWEEN_LOOKS)
        if kill_at is None and (cause or now >= term_at):
            if status is None:
                stopped = cause or "timeout"
            else:
                left = 1
            signal_descendants(signal.SIGTERM, signal.SIGCONT)
            kill_at = now + grace
        elif kill_at is not None and now >= kill_at:
            signal_descendants(signal.SIGKILL)
            kill_at = now + 0.05
        elif kill_at is not None and cause:  # as when a job that is being preempted is cancelled
            kill_at = min(kill_at, now + grace)
    with suppress(BlockingIOError):
        log.write(os.read(output, BACKLOG))
    signal.set_wakeup_fd(-1)
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)  # until a restart listens for them again
    for descriptor in (woken, wake, output, job_output):
        os.close(descriptor)
    return {"status": status, "stopped": stopped, "left": left}


def supervise_with_restarts(
    order: dict[str, Any], control: int, log: Log, redirects: Redirects
) -> dict[str, Any]:
    """A service that crashes or sickens starts again in place, so that it keeps its GPUs and ports."""
    ends_at = time.monotonic() + (order["time"] or float("inf"))
    order["restarts"] = order["service"]["restarts"] if order["service"] else 0
    while True:
        record = supervise(order, control, log, redirects, ends_at)
        ailing = record["stopped"] == "unhealthy" or (record["status"] and not record["stopped"])
        if not ailing or not order["restarts"]:
            return record
        order["restarts"] -= 1
        log.write(
            f"gpuqueue: restarting the service; restarts left after this: {order['restarts']}\n".encode()
        )
        if select.select([control], [], [], RESTART_SECONDS)[0]:
            return record | {"stopped": "stop"}


def as_json(record: dict[str, Any]) -> bytes:
    """Its values are numbers and plain words."""
    return repr({key: value for key, value in record.items() if value is not None}).replace("'", '"').encode()


def was_killed_for_memory(cgroup: str) -> int | None:
    with suppress(OSError), open(f"{cgroup}/memory.events") as file:
        return int("\noom_kill 0\n" not in file.read())
    return None


@contextmanager
def out_of_reach(descriptor: int) -> Iterator[None]:
    """Parks it in a socket while the user's paths are followed, any of which could lead through /proc/self/fd."""
    there, back = _socket.socketpair()
    there.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))])
    os.dup2(there.fileno(), descriptor, inheritable=False)  # which keeps its number taken
    try:
        yield
    finally:
        [returned] = receive(back)[1]
        os.dup2(returned, descriptor, inheritable=False)
        os.close(returned)
        there.close()
        back.close()


def run(order_file: int, control: int, place: int, cgroup: str | None = None) -> None:
    adopt_orphans()
    with open(order_file, "rb") as file:
        order = marshal.loads(file.read())
    folder = f"/proc/self/fd/{place}"
    # Room for the exit record is taken now, in case the job fills the disk.
    with open(f"{folder}/exit.new", "wb") as file:
        file.write(b" " * 1024)
    # Exclusive, so that even a second supervisor for this attempt could not run it again.
    os.close(os.open(f"{folder}/started", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
    log, redirects = Log(folder, order["log_cap"]), Redirects(order["redirects"], order["tag"])
    problem = f"cannot enter its folder {order['cwd']}"
    try:
        with out_of_reach(place):
            os.chdir(order["cwd"])
            if order["log_copy"]:
                problem = f"cannot write its log to {order['log_copy']}"
                log.copy_to(order["log_copy"], order["umask"])
        problem = f"cannot start it in {order['cwd']}"
        record = supervise_with_restarts(order, control, log, redirects)
    except OSError as error:
        record = {}
        log.write(f"gpuqueue: {problem}: {error.strerror}\n".encode(errors="replace"))
    record["at"] = time.time()
    log.finish(control, patient=record.get("stopped") != "stop")
    if record.get("status"):
        record["oom"] = cgroup and was_killed_for_memory(cgroup)
        redirects.save_ends(f"{folder}/redirected")
    while os.path.exists(f"{folder}/started"):
        try:
            with open(os.open(f"{folder}/exit.new", os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
                file.write(as_json(record))
            os.replace(f"{folder}/exit.new", f"{folder}/exit")
            return
        except OSError:  # a copy-on-write file system needs room even to overwrite
            time.sleep(RETRY_SECONDS)


def adopt_orphans() -> None:
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def receive(daemon: _socket.socket) -> tuple[bytes, list[int]]:
    message, rights, _, _ = daemon.recvmsg(1 << 16, _socket.CMSG_SPACE(12), _socket.MSG_CMSG_CLOEXEC)
    return message, list(memoryview(rights[0][2]).cast("i")) if rights else []


def main() -> None:
    os.umask(0o077)
    daemon = _socket.socket(fileno=0)
    if descriptors := receive(daemon)[1]:
        control, order, folder = descriptors
        run(order, control, folder)
        os.close(control)


if __name__ == "__main__":
    main()
