"""`logs`."""

import os
import sys
import threading
from argparse import Namespace

from gpuqueue.cli.arguments import one_job
from gpuqueue.cli.terminal import connect, notice
from gpuqueue.client.logs import output
from gpuqueue.model.flags import FlagParser
from gpuqueue.model.limits import MAX_NUMBER
from gpuqueue.model.options import parse_field, whole_number

_writing = threading.Lock()


def logs_flags(parser: FlagParser) -> None:
    parser.add_argument("id", metavar="ID")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the job ends")
    parser.add_argument("-n", "--lines", metavar="N", help="only the last N lines")
    parser.add_argument("--attempt", metavar="N", help="an earlier attempt's output")


def logs(args: Namespace) -> None:
    job, daemon = one_job(args.id), connect()
    attempt = parse_field("--attempt", args.attempt, whole_number(1, MAX_NUMBER))
    lines = parse_field("-n", args.lines, whole_number(0, MAX_NUMBER))
    for chunk in output(daemon, job, notice, attempt=attempt, lines=lines, follow=args.follow):
        write(chunk)


def write(data: bytes) -> None:
    """Not through `sys.stdout`: Python aborts if it exits while another thread holds that one's lock."""
    with _writing:
        while data:
            data = data[os.write(sys.stdout.fileno(), data) :]
