"""`wait`: the progress bar, and the summary at the end."""

import math
import sys
import time
from argparse import Namespace
from contextlib import redirect_stdout, suppress

from gpuqueue.cli import wording
from gpuqueue.cli.common import add_selection, connect, flag
from gpuqueue.cli.output import Follower
from gpuqueue.cli.terminal import as_displayed, columns, is_terminal, notice, paint, print_json, safe, shorten
from gpuqueue.cli.wording import Answer
from gpuqueue.client.connection import Connection
from gpuqueue.model.errors import InputError
from gpuqueue.model.flags import FlagParser
from gpuqueue.model.selection import name_jobs
from gpuqueue.model.units import parse_duration, plural

TIMED_OUT = 124
_DISTINCT_FAILURES = 10
_FAILURES_READ = 200
_LAST_LINES = 5
_BAR = 24


def wait_flags(parser: FlagParser) -> None:
    add_selection(parser, default="your unfinished batches, else your newest")
    parser.add_argument("--timeout", metavar="TIME", help="give up after this long, with exit status 124")
    parser.add_argument("--follow", action="store_true", help="show the jobs' output meanwhile")


def wait(args: Namespace) -> int:
    timeout, daemon = flag("--timeout", args.timeout, parse_duration), connect()
    select = daemon.get("/v1/summary", select=args.select, current=not args.select)["select"]
    follower = Follower(daemon, select, "[job {job}] ", 0, 0) if args.follow and not args.json else None
    status, summary = wait_for(daemon, select, timeout=timeout, follower=follower, report=not args.json)
    if args.json:
        print_json(summary)
    return status


def wait_for(
    daemon: Connection,
    select: list[str],
    *,
    timeout: float | None = None,
    follower: Follower | None = None,
    report: bool = True,
) -> tuple[int, Answer]:
    """The exit status, and the last summary."""
    words, deadline = " ".join(select), time.monotonic() + (timeout or math.inf)
    bar = is_terminal(sys.stderr) and not follower
    told: set[str] = set()
    try:
        patience = 0.0
        while True:
            summary = daemon.get("/v1/summary", select=select, wait=patience)
            if follower:
                follower.catch_up()
            if summary["settled"] or time.monotonic() >= deadline:
                break
            for note in sorted({*summary["notes"]} - told):
                _draw("", bar)
                notice(note)
                told.add(note)
            _draw(_progress(summary), bar)
            patience = max(0.0, min(0.2 if follower else 1.0 if bar else 30.0, deadline - time.monotonic()))
    except KeyboardInterrupt:
        print(file=sys.stderr)
        again = f"gpuqueue wait {words}" + " --follow" * bool(follower)
        notice(f"the jobs go on. Re-attach with `{again}`, or end them with `gpuqueue cancel {words}`.")
        raise
    _draw("", bar)
    if not summary["settled"]:
        notice(f"--timeout ran out with {wording.counts(summary['counts'])}; the jobs go on.")
        return TIMED_OUT, summary
    if report:
        with redirect_stdout(sys.stderr if follower else sys.stdout):
            _sum_up(daemon, summary)
    return int(summary["counts"]["succeeded"] != sum(summary["counts"].values())), summary


def _draw(line: str, wanted: bool) -> None:
    if wanted:
        print("\r\x1b[K" + line[: (columns(sys.stderr) or 80) - 1], end="", file=sys.stderr, flush=True)


def _progress(summary: Answer) -> str:
    counts = summary["counts"]
    total, done = sum(counts.values()), counts["succeeded"] + counts["failed"] + counts["cancelled"]
    line = f"{'█' * (_BAR * done // max(total, 1)):░<{_BAR}} {done:,}/{total:,}"
    line += "".join(f", {counts[state]:,} {state}" for state in ("running", "failed") if counts[state])
    ends = [b["expected_end"] for b in summary["batches"] if b["counts"]["running"] or b["counts"]["queued"]]
    return f"{line}; {wording.expected_end(max(ends))}" if ends and all(ends) else line


def _sum_up(daemon: Connection, summary: Answer) -> None:
    counts, select = summary["counts"], summary["select"]
    words = " ".join(select)
    if counts["failed"]:
        _show_failures(daemon, select, counts["failed"])
    total = sum(counts.values())
    print(f"{plural(total, 'job')}: {wording.counts(counts)}." if total else "There are no jobs to wait for.")
    for note in summary["notes"]:
        print(safe(note))
    if counts["held"]:
        print(f"`gpuqueue release {words}` lets the held jobs run.")
    if counts["failed"]:
        print(
            f"`gpuqueue logs ID` has a job's whole output; `gpuqueue retry {words}` runs the failed ones again."
        )


def _show_failures(daemon: Connection, select: list[str], count: int) -> None:
    """Jobs that ended the same way with the same last lines are shown once."""
    alike: dict[tuple[str, ...], list[Answer]] = {}
    for job in daemon.get("/v1/jobs", select=select, state="failed", limit=_FAILURES_READ)["jobs"]:
        how = wording.ending(job) + (f": {job['detail']}" if job["detail"] else "")
        if job["reason"] in ("oom", "outgrown") and job["peak_gpu_mem"]:
            how += f", with a peak of {wording.size(job['peak_gpu_mem'])}"
        key = (
            how,
            *(_last_lines(daemon, job["id"]) if job["started_at"] and job["reason"] != "launch" else ()),
        )
        if key in alike or len(alike) < _DISTINCT_FAILURES:
            alike.setdefault(key, []).append(job)
    width = columns(sys.stdout)
    for (how, *lines), jobs in alike.items():
        print(f"{name_jobs(job['id'] for job in jobs).capitalize()} {paint('failed')} ({safe(how)})")
        for line in [f"$ {safe(jobs[0]['command'])}", *lines]:
            print("  " + shorten(line, (width or 400) - 2))
        print()
    if rest := count - sum(map(len, alike.values())):
        print(f"And {rest:,} more: `gpuqueue ls --all --state failed {' '.join(select)}`.\n")


def _last_lines(daemon: Connection, job: int) -> list[str]:
    lines = []
    for redirected in (False, True):
        path, end = f"/v1/jobs/{job}/log", {"Range": "bytes=-8192"}
        # An empty log has no last bytes.
        with suppress(InputError), daemon.open(path, end, redirected=redirected) as response:
            lines += as_displayed(response.read())
    return lines[-_LAST_LINES:]
