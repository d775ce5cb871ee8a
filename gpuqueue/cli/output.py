"""`logs`, and following the output of a whole batch."""

import re
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPResponse

from gpuqueue.cli.common import connect, flag, one_job
from gpuqueue.cli.terminal import notice
from gpuqueue.client.connection import BROKEN, Connection
from gpuqueue.model.errors import NotFoundError
from gpuqueue.model.flags import FlagParser
from gpuqueue.model.limits import MAX_NUMBER
from gpuqueue.model.options import whole_number
from gpuqueue.model.units import plural

_CHUNK = 1 << 20
_LONGEST_LINE = 1 << 16


def logs_flags(parser: FlagParser) -> None:
    parser.add_argument("id", metavar="ID")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the job ends")
    parser.add_argument("-n", "--lines", metavar="N", help="only the last N lines")
    parser.add_argument("--attempt", metavar="N", help="an earlier attempt's output")


def logs(args: Namespace) -> None:
    job, daemon = one_job(args.id), connect()
    attempt = flag("--attempt", args.attempt, whole_number(1, MAX_NUMBER))
    lines = flag("-n", args.lines, whole_number(0, MAX_NUMBER))
    found = daemon.get(f"/v1/jobs/{job}")
    made, awaited = found["attempts"], args.follow and found["state"] in ("queued", "held")
    if attempt and attempt > made + awaited:
        raise NotFoundError(f"job {job} has had {plural(made, 'attempt')}, so there is no attempt {attempt}.")
    if not attempt and (awaited or not made):
        so = "its output follows once it starts" if awaited else "has not run"
        notice(f"job {job} is {found['state']}, and {so}.")
    log = _Log(daemon, job, attempt or max(1, made + awaited))
    log.copy(_write, lines=lines)
    while args.follow:
        while not log.ended:
            log.stream(_write)
            log.copy(_write)
        found = daemon.get(f"/v1/jobs/{job}")
        if attempt or (found["state"] not in ("queued", "held") and found["attempts"] <= log.attempt):
            return
        log = _Log(daemon, job, log.attempt + 1)
        notice(f"job {job} runs again; attempt {log.attempt} follows.")


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


@dataclass
class _Log:
    """A place in one attempt's output, which survives a restart of the daemon."""

    daemon: Connection
    job: int
    attempt: int
    offset: int = 0
    ended: bool = False

    def copy(self, write: Callable[[bytes], None], lines: int | None = None) -> None:
        """All that there is so far."""
        done = 0
        while response := self._open(lines=lines):
            skip = done
            while chunk := self._read(response.read1):
                write(chunk[skip:])
                done, skip = done + max(0, len(chunk) - skip), max(0, skip - len(chunk))
            if chunk is not None:
                self.offset = int(response.headers["Gpuqueue-Offset"])
                self.ended = response.headers["Gpuqueue-Ended"] == "true"
                return

    def stream(self, write: Callable[[bytes], None]) -> None:
        """Until the attempt ends, or the daemon goes away."""
        response = self._open(follow=True)
        while response and (chunk := self._read(response.read1)):
            write(chunk)
            cut = re.fullmatch(rb"\n\[gpuqueue: ([\d,]+) bytes of output were cut here\]\n", chunk)
            self.offset += int(cut[1].replace(b",", b"")) if cut else len(chunk)

    def _open(self, **query: object) -> HTTPResponse | None:
        try:
            return self.daemon.open(
                f"/v1/jobs/{self.job}/log", attempt=self.attempt, offset=self.offset, **query
            )
        except NotFoundError:  # cancelled before it ran, or pruned
            self.ended = True
            return None

    def _read(self, read: Callable[[int], bytes]) -> bytes | None:
        try:
            return read(_CHUNK)
        except (*BROKEN, TimeoutError):
            self.daemon.close()
            return None


class _Lines:
    """Passes on whole lines only, so that jobs running side by side do not write into each other's."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._rest = prefix.encode(), b""

    def write(self, data: bytes) -> None:
        lines = (self._rest + data).splitlines(keepends=True)
        # A final \r may be the first half of \r\n.
        self._rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        _write(b"".join(self._prefix + line for line in lines))
        if len(self._rest) > _LONGEST_LINE:
            self.close()

    def close(self) -> None:
        if self._rest:
            _write(self._prefix + self._rest + b"\n")
            self._rest = b""


class Follower:
    """Prints the output of a selection's attempts as it comes. `prefix` may hold {job}, {place} and {gpus}."""

    def __init__(self, daemon: Connection, select: list[str], prefix: str, first: int, count: int) -> None:
        self._daemon, self._select, self._prefix, self._first = daemon, select, prefix, first
        self._raw = count == 1 and not prefix
        self._newest = 0
        self._open: dict[tuple[int, int], tuple[_Log, _Lines]] = {}

    def catch_up(self) -> None:
        while found := self._daemon.get("/v1/attempts", select=self._select, after=self._newest)["attempts"]:
            for each in found:
                job, gpus = each["job"], ",".join(map(str, each["assigned"])) or "-"
                lines = _Lines(self._prefix.format(job=job, place=job - self._first + 1, gpus=gpus))
                self._open[job, each["number"]] = (_Log(self._daemon, job, each["number"]), lines)
                self._newest = each["id"]
        for key, (log, lines) in list(self._open.items()):
            log.copy(_write if self._raw else lines.write)
            if log.ended:
                lines.close()
                del self._open[key]
