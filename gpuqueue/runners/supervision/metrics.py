"""Finds the metrics in what a job prints: `k=v`, `k: v`, a JSON or Python dict, or a row of Lightning's table."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MOST_METRICS = 200
LONGEST_NAME = 100

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
# Not the start of a longer thing: a time, a date, a version, a count of a total, an amount with a unit, or a bar.
_ALONE = r"(?![\w/]|[.:-]\d|,\d{3}\b|%\|)"
_NAME = r"[^\W\d][\w./@-]*"
_WRAPPER = r"""(?:["']|(?:tensor|[aA]rray|np\.\w+|float)\(\[?)?"""
_PAIR = rf"""
    (?P<quote>["'])(?P<key>[^"'\\]+)(?P=quote):\s*(?:(?P<opens>\{{)|{_WRAPPER}(?P<item>{_NUMBER}){_ALONE})
  | (?P<closes>\}})
  | (?<![\w./@`-])
    (?:(?P<split>(?i:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|eval|dev|best))\ )?
    (?P<name>{_NAME})
    (?:\ *=\ *|\ *:[\ \t]+|:(?=-?\d+\.\d))  # `cuda:0` is no metric, but `loss:0.5` is
    {_WRAPPER}(?P<value>{_NUMBER}){_ALONE}
"""
_ROW = rf"(?:│|  )\s*({_NAME})(?:\s+│|  )\s+({_NUMBER})\s*│?\s*"
_ESCAPE = rb"\x1b\[[0-9;?]{0,20}[a-zA-Z]"
_TRACEBACK = rb"Traceback \(most recent call last\):\n(?:(?:\[rank\d+\]:)?[ \t][ \t].*\n)*.*"

# Lines that differ only in these bytes have one shape. The last are parts of the blocks that bars are drawn with.
_FIGURES = b"0123456789.+- #>\x08" + "█▉▊▋▌▍▎▏━╸╺".encode()
_LINES_OF_A_SHAPE = 32  # more than one, since `top1=` and `top5=` have the same shape
_MOST_LINES = 2000
_LONGEST_LINE = 16 << 10
_PIECE = 64 << 10


def update(metrics: dict[str, float], output: bytes) -> None:
    """The last value of a name wins. Past `MOST_METRICS`, the names that were printed longest ago are forgotten."""
    import re  # slow to load, and most supervisors never get here

    if b"Traceback (most" in output:  # its source lines look like metrics
        output = re.sub(_TRACEBACK, b"", output)
    pair, row, escape = re.compile(_PAIR, re.VERBOSE), re.compile(_ROW), re.compile(_ESCAPE)
    for raw in reversed(list(_last_lines(output.replace(b"\r", b"\n")))):
        line = escape.sub(b"", raw).decode(errors="replace")
        if cells := row.fullmatch(line):
            put(metrics, cells[1], float(cells[2]))
        parents: list[str] = []
        for found in pair.finditer(line):
            if found["opens"]:
                parents.append(found["key"])
            elif found["closes"]:
                del parents[-1:]
            elif found["key"]:
                put(metrics, ".".join([*parents, found["key"]]), float(found["item"]))
            elif found["split"] and not found["name"].lower().startswith(found["split"].lower()):
                put(metrics, f"{found['split']}_{found['name']}".lower(), float(found["value"]))
            else:
                put(metrics, found["name"], float(found["value"]))


def put(metrics: dict[str, float], name: str, value: float) -> None:
    if len(name) <= LONGEST_NAME and name.isprintable():
        metrics.pop(name, None)
        metrics[name] = value
    if len(metrics) > MOST_METRICS:
        del metrics[next(iter(metrics))]


def _last_lines(output: bytes) -> Iterator[bytes]:
    """From the end backwards, the last few lines of each shape. A long log is the same few lines over and over."""
    seen: dict[bytes, int] = {}
    end, left = len(output), _MOST_LINES
    while end > 0 and left > 0:
        start = output.rfind(b"\n", 0, max(0, end - _PIECE)) + 1
        piece, end = output[start:end], start - 1
        if not any(mark in piece for mark in (b"=", b":", b"\n  ", "│".encode())):
            continue
        shapes = piece.translate(None, _FIGURES).split(b"\n")
        if all(seen.get(shape, 0) >= _LINES_OF_A_SHAPE for shape in set(shapes) if shape):
            continue
        for shape, line in zip(reversed(shapes), reversed(piece.split(b"\n")), strict=True):
            seen[shape] = seen.get(shape, 0) + 1
            may_have_some = b"=" in line or b":" in line or line.startswith((b"  ", "│".encode()))
            if may_have_some and seen[shape] <= _LINES_OF_A_SHAPE and left > 0:
                left -= 1
                yield line[-_LONGEST_LINE:]
