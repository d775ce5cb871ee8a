"""Reads a file or a command into the jobs that it stands for."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuqueue.model.errors import InputError
from gpuqueue.model.options import Options
from gpuqueue.model.submission import Entry, Setup


@dataclass(frozen=True)
class JobFile:
    entries: list[Entry]
    setups: list[Setup]
    notices: list[str]
    name: str  # the default name of the batch


def read_file(path: str, options: Options, env: Mapping[str, str], form: str | None = None) -> JobFile:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name a file with one command a line.") from None
    lines = enumerate(map(str.strip, data.decode(errors="replace").split("\n")), 1)
    entries = [Entry(_run(line, options), number) for number, line in lines if line and line[0] != "#"]
    if not entries:
        raise InputError(f"{path} holds no commands. Write one command a line.")
    return JobFile(entries, [], [], "stdin" if path == "-" else Path(path).stem)


def read_command(argv: Sequence[str], options: Options, env: Mapping[str, str]) -> JobFile:
    line = argv[0] if len(argv) == 1 else shlex.join(argv)
    return JobFile([Entry(_run(line, options))], [], [], Path(line.split()[0]).stem)


def with_interpreter(interpreter: str, line: str) -> str:
    return f"{shlex.quote(interpreter)} -u {line}"


def _run(line: str, options: Options) -> str:
    return with_interpreter(str(options["interpreter"]), line) if "interpreter" in options else line
