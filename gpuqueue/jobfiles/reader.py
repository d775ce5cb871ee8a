"""Reads a file or a command into the jobs that it stands for."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.hami.reader import read_manifest
from gpuqueue.jobfiles.jobfile import JobFile
from gpuqueue.jobfiles.lists.batch import Batch
from gpuqueue.jobfiles.lists.parser import Item, parse
from gpuqueue.jobfiles.lists.planner import Planner
from gpuqueue.jobfiles.lists.single import plan_command
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import NAME
from gpuqueue.jobfiles.lists.values import Values
from gpuqueue.jobfiles.lists.vocabulary import KEYWORDS, WRAPPERS
from gpuqueue.jobfiles.lists.writer import with_interpreter
from gpuqueue.jobfiles.reading import Reading
from gpuqueue.jobfiles.sbatch.reader import read_sbatch
from gpuqueue.jobfiles.scripts import read_script
from gpuqueue.jobfiles.source import Source, decode, load, printable
from gpuqueue.model.errors import InputError
from gpuqueue.model.options import Options
from gpuqueue.model.shell import quote

if TYPE_CHECKING:
    from gpuqueue.jobfiles.folders.snapshot import Snapshot

__all__ = [
    "JobFile",
    "Reading",
    "read_command",
    "read_file",
    "read_sealed",
    "with_interpreter",
    "with_snapshot",
]

_PLAINLY = Reading()
_SEALED = Reading(local=False)
# No command starts as a YAML or JSON mapping does.
_YAML_START = re.compile(r"""(?:[ \t]*(?:\#.*)?\n)*[ ]*(?:---\s|%YAML|[\w-]+:\s|\{\s*"?[\w-]+"?:)""")


def read_file(
    path: str, options: Options, env: Mapping[str, str], form: str | None = None, reading: Reading = _PLAINLY
) -> JobFile:
    """`path` may be "-" or a pipe. `form` is "list", "script" or "spec", where the file is not to decide."""
    label = "stdin" if path == "-" else printable(path)
    data = load(path, label)
    source = Source(label, text := decode(data, label))
    is_file = (
        path != "-" and os.path.isfile(path) and not path.startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
    )
    name = _stem(label) if is_file else "stdin"
    if form is None and path.lower().endswith((".yaml", ".yml")):
        form = "spec"
    elif form is None and (text.startswith("#!") or path.endswith(".py")):
        form = "script"
    if read := _read_declared(source, data, name, options, env, form, reading):
        return with_snapshot(read, options, env, reading)
    if form == "script":
        snapshot, where = _plan_snapshot(options, env, reading), os.path.abspath(path) if is_file else None
        entry, setup, told = read_script(
            source, data, snapshot.path_of(where) if snapshot and where else where, options
        )
        return with_snapshot(JobFile([entry], [setup], told, name, snapshot=snapshot), options, env, reading)
    del data
    values = Values(os.path.abspath(path) if is_file else "bash", str(options["cwd"]), env)
    return with_snapshot(_read_list(label, text, name, values, options), options, env, reading)


def read_sealed(text: str, options: Options, env: Mapping[str, str], reading: Reading = _SEALED) -> JobFile:
    """Someone else's file. What would have to be evaluated, or looked up in their files, is refused."""
    label = "list"
    text = decode(text.encode(errors="surrogatepass"), label)
    form, reading = "script" if text.startswith("#!") else None, replace(reading, local=False)
    if read := _read_declared(Source(label, text), b"", label, options, env, form, reading):
        return read
    if form:
        raise InputError(
            f"{label}:1: `#!` marks a script. Remove that line, or give the file to `gpuqueue add`."
        )
    return _read_list(label, text, label, Values("bash", str(options["cwd"]), env, sealed=True), options)


def _read_declared(
    source: Source,
    data: bytes,
    name: str,
    options: Options,
    env: Mapping[str, str],
    form: str | None,
    reading: Reading,
) -> JobFile | None:
    """An `#SBATCH` script, a manifest or a YAML job file. None if it is none of them."""
    read = read_sbatch(source, name, options, env) if form in (None, "script") else None
    if not read and form in (None, "spec"):
        read = read_manifest(source, name, options, containers=reading.containers)
        if not read and (form or _YAML_START.match(source.text[: 1 << 16])):
            from gpuqueue.jobfiles.spec.reader import read_spec  # slow to load, and a list needs none of it

            return read_spec(source, data, name, options, env, reading)
    reading.require_no_settings(source.name)
    return read


def _plan_snapshot(options: Options, env: Mapping[str, str], reading: Reading) -> "Snapshot | None":
    if not reading.snapshot:
        return None
    from gpuqueue.jobfiles.folders.snapshot import Snapshot

    reading.require_local("--snapshot")
    return Snapshot.plan("--snapshot", str(options["cwd"]), env)


def with_snapshot(read: JobFile, options: Options, env: Mapping[str, str], reading: Reading) -> JobFile:
    """Its jobs, moved into the snapshot that it or the caller asks for."""
    snapshot = read.snapshot or _plan_snapshot(options, env, reading)
    if snapshot is None:
        return read
    if "image" in options or any("image" in entry.options for entry in read.entries):
        raise InputError(
            "a job in a container cannot run from a snapshot. Leave out the snapshot, or the image."
        )
    entries, setups = snapshot.around(read.entries, read.setups)
    return replace(read, entries=entries, setups=setups, snapshot=snapshot)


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
    entry, setups, told = plan_command(line, Values("bash", str(options["cwd"]), env), options)
    return JobFile(
        [replace(entry, line=None)], setups, [each[0].upper() + each[1:] for each in told], _name_of(line)
    )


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
