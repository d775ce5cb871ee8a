"""Reads a list into its jobs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.jobfile import JobFile
from gpuqueue.jobfiles.lists.batch import Batch
from gpuqueue.jobfiles.lists.parser import Item, parse
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import Kind, PlainLines
from gpuqueue.jobfiles.lists.units import without_staggers
from gpuqueue.jobfiles.lists.values import Values
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.errors import InputError
from gpuqueue.model.options import Options

_ARGUMENT = re.compile(r"\$\{?[1-9@*]")


def read_list(label: str, text: str, name: str, values: Values, options: Options) -> JobFile:
    source, items = _parse_list(label, text)
    with closing(values):
        here = Surroundings(source, values)
        batch = Batch(source, here, options)
        _plan(source, here, batch, items)
    told = batch.notices.sentences()
    if not batch.entries:
        if items:
            raise InputError(" ".join([f"{label} makes no jobs. Add a command below its set-up.", *told]))
        raise InputError(f"{label} holds no commands. Write one command a line.")
    if len(batch.entries) > 1:
        told.append(notices.SIDE_BY_SIDE)
    return JobFile(batch.entries, here.replay.setups, told, name)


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


def _plan(source: Source, here: Surroundings, batch: Batch, items: Sequence[Item]) -> None:
    for line in _lines_with_arguments(source, items) if _ARGUMENT.search(source.text) else ():
        batch.notices.add(notices.NO_ARGUMENTS, line)
    if all(isinstance(item, PlainLines) for item in items):
        for run in without_staggers(items):
            assert isinstance(run, PlainLines)
            batch.add_plain(run)
    else:
        from gpuqueue.jobfiles.lists.planner import Planner  # slow to load, and a plain list needs none

        Planner(source, here, batch).plan(items)
    for line in source.directives.keys() - batch.directives_used:
        batch.notices.add(notices.STRAY_DIRECTIVE, line)


def _lines_with_arguments(source: Source, items: Sequence[Item]) -> Iterator[int]:
    for item in items:
        if isinstance(item, PlainLines):
            pieces = list(zip(item.numbers, item.lines, strict=True))
        else:
            own = [
                (each.line, one) for each in item if each.kind is not Kind.FUNCTION for one in each.commands
            ]
            if any(
                one.name == "set" and re.match(r"--$|[^-+]", "".join(one.arguments[:1])) for _, one in own
            ):
                return
            pieces = [(line, source.text[one.start : one.end]) for line, one in own]
        for line, text in pieces:
            if _ARGUMENT.search(re.sub(r"(?s)\\.|'[^']*'|<<-? *['\"].*", "", text)):
                yield line
