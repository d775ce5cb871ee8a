"""Reading commands that are a job each, whatever they hold."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from gpuqueue.jobfiles.lists.batch import Batch
from gpuqueue.jobfiles.lists.parser import parse
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import PlainLines
from gpuqueue.jobfiles.lists.values import Values
from gpuqueue.jobfiles.reader import JobFile, read_command
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.errors import InputError
from gpuqueue.model.limits import MAX_BATCH_JOBS
from gpuqueue.model.options import Options
from gpuqueue.model.shell import quote
from gpuqueue.model.submission import Entry, Setup

# A line of shell, or arguments that arrive as they are.
Command = str | Sequence[str | os.PathLike[str]]


def read_one(command: Command, options: Options, env: Mapping[str, str]) -> JobFile:
    if isinstance(command, str):
        return read_command([command], options, env)
    words = [str(word) for word in command]
    # The reader takes a single word for a line of shell.
    return read_command([quote(words[0])] if len(words) == 1 else words, options, env)


def read_many(commands: Sequence[Command], options: Options, env: Mapping[str, str]) -> JobFile:
    if not 1 <= len(commands) <= MAX_BATCH_JOBS:
        raise InputError(
            f"commands: there are {len(commands):,}. Give from 1 to {MAX_BATCH_JOBS:,} to a batch."
        )
    entries: list[Entry] = []
    setups: list[Setup] = []
    notices: dict[str, None] = {}
    for index, command in enumerate(commands):
        try:
            read = read_one(command, options, env)
        except InputError as error:
            raise type(error)(f"commands[{index}]: {error}") from None
        if not index:
            name = read.name
            if plain := _read_plain(commands, options, env):
                return replace(read, entries=plain)
        [entry], base = read.entries, len(setups)
        entries.append(entry if entry.setup is None else replace(entry, setup=base + entry.setup))
        setups += [
            Setup(step.text, None if step.parent is None else base + step.parent) for step in read.setups
        ]
        notices |= dict.fromkeys(read.notices)
    return JobFile(entries, setups, list(notices), name)


def _read_plain(commands: Sequence[Command], options: Options, env: Mapping[str, str]) -> list[Entry] | None:
    """A sweep of ordinary lines in one pass, which is many times quicker. None if it is not one."""
    lines = [command for command in commands if isinstance(command, str) and "\n" not in command]
    if len(lines) < len(commands):
        return None
    source = Source("commands", "\n".join(lines) + "\n")
    with suppress(InputError), closing(Values("bash", str(options["cwd"]), env)) as values:
        runs = [item for item in parse(source) if isinstance(item, PlainLines)]
        if sum(len(run.lines) for run in runs) == len(lines):
            batch = Batch(source, Surroundings(source, values), options)
            for run in runs:
                batch.add_plain(run)
            return [replace(entry, line=None) for entry in batch.entries]
    return None
