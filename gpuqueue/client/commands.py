"""Reading commands that are a job each, whatever they hold."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuqueue.jobfiles.lists.single import read_plain
from gpuqueue.jobfiles.reader import JobFile, read_command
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
            if plain := read_plain(commands, options, env):
                return replace(read, entries=plain)
        [entry], base = read.entries, len(setups)
        entries.append(entry if entry.setup is None else replace(entry, setup=base + entry.setup))
        setups += [
            Setup(step.text, None if step.parent is None else base + step.parent) for step in read.setups
        ]
        notices |= dict.fromkeys(read.notices)
    return JobFile(entries, setups, list(notices), name)
