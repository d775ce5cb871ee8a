"""Reads a file or a command into the jobs that it stands for."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.batch import Batch
from gpuqueue.jobfiles.commands import with_interpreter
from gpuqueue.jobfiles.hami.reader import read_manifest
from gpuqueue.jobfiles.jobfile import JobFile
from gpuqueue.jobfiles.parser import Item, parse, parse_statements
from gpuqueue.jobfiles.planner import Planner
from gpuqueue.jobfiles.sbatch.reader import read_sbatch
from gpuqueue.jobfiles.scripts import read_script
from gpuqueue.jobfiles.source import Source, decode, load, printable, quote
from gpuqueue.jobfiles.surroundings import Surroundings
from gpuqueue.jobfiles.syntax import NAME, PlainLines
from gpuqueue.jobfiles.values import Values
from gpuqueue.jobfiles.vocabulary import KEYWORDS, WRAPPERS
from gpuqueue.model.errors import InputError
from gpuqueue.model.options import Options

__all__ = ["JobFile", "read_command", "read_file", "read_sealed", "with_interpreter"]


def read_file(path: str, options: Options, env: Mapping[str, str], form: str | None = None) -> JobFile:
    """`path` may be "-" or a pipe. `form` is "list" or "script", where the file is not to decide."""
    label = "stdin" if path == "-" else printable(path)
    data = load(path, label)
    text = decode(data, label)
    is_file = (
        path != "-" and os.path.isfile(path) and not path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
    )
    name = _stem(label) if is_file else "stdin"
    if form != "list" and (read := read_sbatch(Source(label, text), name, options, env)):
        return read
    if form in (None, "spec") and (read := read_manifest(Source(label, text), name, options)):
        return read
    if form == "script" or (form is None and (text.startswith("#!") or path.endswith(".py"))):
        entry, setup, told = read_script(
            Source(label, text), data, os.path.abspath(path) if is_file else None, options
        )
        return JobFile([entry], [setup], told, name)
    del data
    values = Values(os.path.abspath(path) if is_file else "bash", str(options["cwd"]), env)
    return _read_list(label, text, name, values, options)


def read_sealed(text: str, options: Options, env: Mapping[str, str]) -> JobFile:
    """Someone else's list. What would have to be evaluated, or looked up in their files, is refused."""
    label = "list"
    text = decode(text.encode(errors="surrogatepass"), label)
    if text.startswith("#!"):
        raise InputError(
            f"{label}:1: `#!` marks a script. Remove that line, or give the file to `gpuqueue add`."
        )
    return _read_list(label, text, label, Values("bash", str(options["cwd"]), env, sealed=True), options)


def _read_list(label: str, text: str, name: str, values: Values, options: Options) -> JobFile:
    source, items = _parse_list(label, text)
    with closing(values):
        here = Surroundings(source, values)
        batch = Batch(source, here, options)
        Planner(source, here, batch).plan(items)
    told = batch.notices.sentences()
    if not batch.entries:
        if items:
            raise InputError(" ".join([f"{label} makes no jobs. Add a command below its set-up.", *told]))
        raise InputError(f"{label} holds no commands. Write one command a line.")
    if len(batch.entries) > 1:
        told.append(notices.SIDE_BY_SIDE)
    return JobFile(batch.entries, here.replay.setups, told, name)


def read_command(argv: Sequence[str], options: Options, env: Mapping[str, str]) -> JobFile:
    """Exactly one job. Several arguments arrive as they are; a single one is a line of shell."""
    line = argv[0] if len(argv) == 1 else _join(argv)
    if "\0" in line:
        raise InputError("The command holds a NUL, which no program can be given. Remove it.")
    source = Source("command", line + "\n")
    items = parse(source)
    if not items:
        raise InputError("The command is empty. Give one after `--`.")
    with closing(Values("bash", str(options["cwd"]), env)) as values:
        here = Surroundings(source, values)
        batch = Batch(source, here, options)
        if isinstance(items[0], PlainLines) and len(items) == len(items[0].lines) == 1:
            batch.add_plain(items[0])
        else:
            Planner(source, here, batch).plan_one(
                [each for item in items for each in parse_statements(source, item)]
            )
    told = [sentence.partition(": ")[2] for sentence in batch.notices.sentences()]
    entry = replace(batch.entries[0], line=None)
    return JobFile([entry], here.replay.setups, [each[0].upper() + each[1:] for each in told], _name_of(line))


def _parse_list(label: str, text: str) -> tuple[Source, list[Item]]:
    if "\\ " in text or "\\\t" in text:
        text = re.sub(r"(?m)\\[ \t]+$", r"\\", text)
    # A backslash that ends the file continues onto nothing.
    source = Source(
        label, text + ("\n\n" if text.endswith(("\\", "\\\n")) else "" if text.endswith("\n") else "\n")
    )
    try:
        return source, parse(source)
    except InputError as error:
        # Spaces count inside a here-document, so they are only taken off when they hide its last line.
        trimmed = re.sub(r"(?m)(?<![ \t])[ \t]+$", "", text) if "here-document" in str(error) else text
        if trimmed == text:
            raise
    return _parse_list(label, trimmed)


def _join(argv: Sequence[str]) -> str:
    """Leading NAME=VALUE words set variables, as they would have before the command in a shell."""
    quoted, leading = [], True
    for word in argv:
        assignment = re.match(rf"{NAME}=", word) if leading else None
        if assignment:
            quoted.append(assignment[0] + quote(word[assignment.end() :]))
        else:
            quoted.append(f"'{word}'" if leading and word in KEYWORDS else quote(word))
            leading = False
    return " ".join(quoted)


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0].strip()[:100] or "command"


def _name_of(line: str) -> str:
    """The script that the line runs, or else its program."""
    words = [word.strip("\"'();") for word in re.split(r"[\s|&;]+", printable(line[:4096]))]
    if script := next((word for word in words if re.fullmatch(r"[^=]*\w\.(py|sh)", word)), None):
        return _stem(script)
    if module := re.search(r"\bpython[\d.]* (?:-u )?-m ([\w.]{1,100})", line):
        return module[1]
    programs = [word for word in words if re.match(r"[\w./~]", word) and not re.search(r"[=<>]", word)]
    return _stem(next((word for word in programs if word not in WRAPPERS), "".join(programs[:1])))
