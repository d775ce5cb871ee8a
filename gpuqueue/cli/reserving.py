"""`reserve` and `shell`."""

import ctypes
import os
import shlex
import signal
import subprocess
import threading
import time
from argparse import Namespace
from contextlib import suppress

import psutil

from gpuqueue.cli.common import add_json, connect, options_of
from gpuqueue.cli.terminal import notice, print_json
from gpuqueue.client import wording
from gpuqueue.client.connection import Connection
from gpuqueue.client.wording import Answer
from gpuqueue.model.errors import InputError, NotFoundError, QueueError, UnavailableError
from gpuqueue.model.flags import FlagParser
from gpuqueue.model.options import OPTIONS, RESERVABLE, parse_field, whole_number
from gpuqueue.model.units import format_duration, parse_duration

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_GRACE_SECONDS = 5
_RAN_OUT = 124


def shell_flags(parser: FlagParser) -> None:
    parser.add_options(OPTIONS[name] for name in RESERVABLE)
    parser.add_argument("--idle", metavar="TIME", help="let go once the GPUs have been unused for this long")


def reserve_flags(parser: FlagParser) -> None:
    shell_flags(parser)
    parser.add_argument("--pid", metavar="PID", help="let go when this process ends (default: your shell)")
    add_json(parser)


def reserve(args: Namespace) -> None:
    holder = parse_field("--pid", args.pid, whole_number(1, 2**31 - 1)) or _calling_shell()
    granted = _take_turn(connect(), args, holder, "reserve")
    job = granted["job"]
    notice(f"{_terms(job)}, while process {holder} lives. `gpuqueue cancel {job['id']}` lets go.")
    if args.json:
        print_json(granted)
    for name, value in () if args.json else granted["env"].items():
        print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")


def _calling_shell() -> int:
    """Not the copy of itself that a shell makes for `$(…)` or a pipeline, which ends with this command."""
    process = psutil.Process(os.getppid())
    with suppress(OSError, psutil.Error):
        while os.readlink(f"/proc/{process.pid}/fd/1").startswith("pipe:"):
            if (parent := process.parent()) is None or parent.cmdline() != process.cmdline():
                break
            process = parent
    return process.pid


def shell(args: Namespace) -> int:
    daemon = connect()
    granted = _take_turn(daemon, args, os.getpid(), "shell")
    job = granted["job"]
    notice(f"{_terms(job)}. Then, or at `exit`, all that this shell has started is ended.")
    env = {name: value for name, value in (os.environ | granted["env"]).items() if value is not None}
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    over = threading.Event()
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)  # these are the shell's
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: over.set())
    try:
        child = subprocess.Popen(
            [program := os.environ.get("SHELL") or "bash"],
            env=env | {"GPUQUEUE_RESERVATION": str(job["id"])},
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGHUP), 0, 0, 0),
        )
    except OSError as error:
        raise InputError(f"cannot start {program}: {error.strerror}. Set SHELL to a shell.") from None
    threading.Thread(target=_await_end, args=(daemon.twin(), job["id"], over), daemon=True).start()
    while child.poll() is None and not over.wait(0.1):
        pass
    status = child.poll()
    _end_descendants()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # a shell that was killed has not handed the terminal back
    with suppress(OSError, QueueError):
        if status is None:
            ended = daemon.get(f"/v1/jobs/{job['id']}")
            notice(f"the shell was closed: {ended['detail'] or 'the reservation was cancelled'}.")
    return _RAN_OUT if status is None else status if status >= 0 else 128 - status


def _await_end(daemon: Connection, job: int, over: threading.Event) -> None:
    while not over.is_set():
        try:
            if daemon.get("/v1/summary", select=job, wait=30)["settled"]:
                over.set()
        except NotFoundError:
            over.set()
        except QueueError:  # the reservation outlasts the daemon, and so does the shell
            time.sleep(1)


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


def _terms(job: Answer) -> str:
    limits = f"{format_duration(job['time'])}, or until unused for {format_duration(job['idle'])}"
    return f"GPU {wording.assigned(job)} is yours for {limits}"


def _take_turn(daemon: Connection, args: Namespace, holder: int, name: str) -> Answer:
    if not daemon.local:
        raise InputError(
            "GPUs are reserved for a process on their own machine. Log in there, and unset GPUQUEUE_URL."
        )
    idle = parse_field("--idle", args.idle, parse_duration)
    body = {"name": name} | options_of(args) | {"pid": holder, "idle": idle}
    number = daemon.call("POST", "/v1/reservations", None, body, {"Idempotency-Key": os.urandom(16).hex()})[
        "job"
    ]["id"]
    try:
        answer: Answer = daemon.get(f"/v1/reservations/{number}", wait=2)
        if answer["job"]["state"] == "queued":
            why = daemon.get(f"/v1/jobs/{number}/why")["detail"]
            notice(f"waiting as job {number}: {why}. Ctrl-C gives up.")
        while answer["job"]["state"] in ("queued", "held"):
            answer = daemon.get(f"/v1/reservations/{number}", wait=30)
    except KeyboardInterrupt:
        daemon.call("POST", f"/v1/jobs/{number}/cancel")
        raise
    if answer["env"] is None:
        raise UnavailableError(
            f"the reservation ended before it could be used. See `gpuqueue show {number}`."
        )
    return answer
