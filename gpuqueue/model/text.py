"""Text for people to read: made harmless, and laid out to fit."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TextIO
from unicodedata import combining, east_asian_width

# Control characters, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_LONGEST_CELL = 2000
_LEAST_FLEXIBLE = 24


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def as_displayed(output: bytes) -> list[str]:
    """A job's lines as a terminal would leave them: without colours, and a progress bar at its last state."""
    text = _ESCAPE_SEQUENCE.sub("", output.decode(errors="replace")).rstrip()
    return (
        [safe(line.rstrip("\r").rpartition("\r")[2].expandtabs()) for line in text.split("\n")]
        if text
        else []
    )


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def columns(stream: TextIO) -> int | None:
    """None in a pipe, where nothing needs to fit."""
    with suppress(KeyError, ValueError):
        return max(int(os.environ["COLUMNS"]), 10)
    return (os.get_terminal_size(stream.fileno()).columns or 80) if stream.isatty() else None


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in text)


def clip(text: str, width: int) -> str:
    text = text[:width]
    while width_of(text) > width:
        text = text[:-1]
    return text


def shorten(text: str, width: int | None) -> str:
    """Cuts near the start, since the lines of a sweep differ at their ends."""
    width = min(width or _LONGEST_CELL, _LONGEST_CELL)
    if len(text) <= 2 * width and width_of(text) <= width:
        return text
    head = clip(text, width // 3)
    return f"{head}…{clip(text[: -width - 1 : -1], width - width_of(head) - 1)[::-1]}"


def lay_out(
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    limit: int | None,
    spare: Sequence[str] = (),
    style: Callable[[str | None, str], str] = lambda column, text: text,
) -> list[str]:
    """The last column takes what width is left. The `spare` ones are dropped, in that order, to leave it some.

    `style` is given each cell with the name of its column, which is None for the header.
    """
    cells = [list(header), *([safe(shorten(str(cell), None)) for cell in row] for row in rows)]
    widths = {name: max(width_of(row[n]) for row in cells) for n, name in enumerate(header)}
    if limit:
        last = widths.pop(header[-1])
        for name in spare:
            if limit - sum(width + 2 for width in widths.values()) < min(last, _LEAST_FLEXIBLE):
                widths.pop(name, None)
        widths[header[-1]] = last
        while sum(widths.values()) + 2 * len(widths) - 2 > limit and max(widths.values()) > 1:
            roomy = widths[header[-1]] > _LEAST_FLEXIBLE // 2
            widths[header[-1] if roomy else max(widths, key=widths.__getitem__)] -= 1
    lines = []
    for row in cells:
        parts = []
        for name, cell in zip(header, row, strict=True):
            if name in widths:
                text = shorten(cell, widths[name])
                styled = style(None if row is cells[0] else name, text)
                parts.append(styled + " " * (widths[name] - width_of(text)))
        lines.append("  ".join(parts).rstrip())
    return lines
