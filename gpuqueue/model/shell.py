"""Users' text inside shell text, where it must stay text."""

import re
import shlex

# Bytes that are not UTF-8, as the "surrogateescape" handler keeps them.
RAW_BYTES = re.compile("[\udc80-\udcff]+")


def escape_bytes(raw: str) -> str:
    return "$'" + "".join(f"\\x{ord(byte) - 0xDC00:02x}" for byte in raw) + "'"


def quote(value: str) -> str:
    """One shell word for exactly this value, in valid Unicode."""
    quoted = shlex.quote(value)
    return quoted if quoted.isascii() else RAW_BYTES.sub(lambda raw: f"'{escape_bytes(raw[0])}'", quoted)


def here_document(text: str) -> str:
    """A redirection that gives a command this text, unchanged but for a final newline. It ends its line."""
    end, body = "END", text.removesuffix("\n")
    lines = set(body.split("\n"))
    while end in lines:
        end += "_"
    return f"<<'{end}'\n{body}\n{end}\n"
