"""`completion`."""

from argparse import Namespace

import shtab

from gpuqueue.cli.main import full_parser
from gpuqueue.model.flags import FlagParser


def completion_flags(parser: FlagParser) -> None:
    parser.add_argument(
        "shell", nargs="?", default="bash", choices=shtab.SUPPORTED_SHELLS, help="default: bash"
    )


def completion(args: Namespace) -> None:
    print(shtab.complete(full_parser(), shell=args.shell))
