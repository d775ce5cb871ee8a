"""Reads a file or a command into the jobs that it stands for."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from gpuqueue.jobfiles.hami.reader import read_manifest
from gpuqueue.jobfiles.jobfile import JobFile
from gpuqueue.jobfiles.lists.interpreter import with_interpreter
from gpuqueue.jobfiles.lists.reader import read_list
from gpuqueue.jobfiles.lists.single import read_command
from gpuqueue.jobfiles.lists.values import Values
from gpuqueue.jobfiles.reading import Reading
from gpuqueue.jobfiles.sbatch.reader import read_sbatch
from gpuqueue.jobfiles.scripts import read_script
from gpuqueue.jobfiles.source import Source, decode, load, printable, stem
from gpuqueue.model.errors import InputError
from gpuqueue.model.options import Options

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
    name = stem(label) if is_file else "stdin"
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
    return with_snapshot(read_list(label, text, name, values, options), options, env, reading)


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
    return read_list(label, text, label, Values("bash", str(options["cwd"]), env, sealed=True), options)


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
