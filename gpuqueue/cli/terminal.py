"""Printing to a terminal, in colour where that is wanted."""

import json
import os
import sys
from collections.abc import Sequence

from gpuqueue.client.connection import Connection
from gpuqueue.model.text import columns, is_terminal, lay_out, safe

_COLOURS = {
    **dict.fromkeys(["succeeded", "ok"], 32),
    **dict.fromkeys(["failed", "unavailable", "problem"], 31),
    **dict.fromkeys(["held", "paused", "warning"], 33),
    "running": 36,
    "cancelled": 2,
}


def notice(message: str) -> None:
    """Further lines are indented, so that none can pass for a notice of its own."""
    print("gpuqueue:", "\n  ".join(map(safe, message.split("\n"))), file=sys.stderr)


def connect(*, start: bool = True) -> Connection:
    """With its notices on standard error."""
    return Connection(notice, start=start)


def print_json(body: object) -> None:
    print(json.dumps(body, indent=2 if sys.stdout.isatty() else None))


def paint(text: str, code: int | None = None) -> str:
    """In that colour, or else in the colour of the state that its first word names."""
    code = code or _COLOURS.get(text.partition(" ")[0])
    wanted = code and is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")
    return f"\x1b[{code}m{text}\x1b[0m" if wanted else text


def style_cell(column: str | None, text: str) -> str:
    return paint(text, 1) if column is None else paint(text) if column == "STATE" else text


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], *, spare: Sequence[str] = (), fit: bool = True
) -> None:
    for line in lay_out(header, rows, columns(sys.stdout) if fit else None, spare, style_cell):
        print(line)
