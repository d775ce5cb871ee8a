"""Makes a job of some statements, and hands what they set up on to the lines below."""

import os
import re
from collections.abc import Sequence

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.devices import is_blank
from gpuqueue.jobfiles.lists import loops, roles
from gpuqueue.jobfiles.lists import vocabulary as words
from gpuqueue.jobfiles.lists.batch import Batch, Template, not_utf8
from gpuqueue.jobfiles.lists.setting_up import SetUp
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import Kind, Statement
from gpuqueue.jobfiles.lists.values import needs_add
from gpuqueue.jobfiles.lists.writer import Writer, Written
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.shell import RAW_BYTES


class Jobs:
    def __init__(self, source: Source, here: Surroundings, batch: Batch) -> None:
        self.loops: list[Statement] = []  # those being unrolled, outermost first
        self._source, self._here, self._batch = source, here, batch
        self._functions = here.functions
        self._notice = batch.notices.add
        self._setting_up = SetUp(source, here)
        self._before_detour: str | None = None  # the folder before the `cd` of a line such as `cd a && train`

    def add(self, statements: Sequence[Statement], ordered: bool, joined: bool) -> None:
        first = statements[0]
        commands = [command for statement in statements for command in statement.commands]
        if first.kind is Kind.OPAQUE:
            self._notice(notices.OPAQUE, first.line)
        elif first.has_loop and first.kind is not Kind.FOR:
            self._notice(notices.loop_kept("it is a `while`, or part of a larger command"), first.line)
        self._end_detour(first)
        job = self.template(statements, self.write(statements, joined=joined))
        background = statements[-1].background
        if ordered and commands and all(map(roles.is_chatter, commands)):
            job, ordered = job._replace(options={"gpus": 0, **job.options}), False
        if ordered and not background:
            self._batch.barrier()
        self._batch.add(job, self.bindings(), background)
        if ordered and not background:
            self._batch.barrier()
            self._here.values.files_pending = True
        folder = self._here.values.folder
        self.carry_over(statements)
        if self._here.values.folder != folder:
            self._before_detour = self._before_detour or folder

    def follow(self, statement: Statement) -> None:
        """Takes in a line that is nothing but set-up."""
        self._set_up(statement, strict=True)
        if any(command.name in words.MOVING for command in statement.commands):
            self._before_detour = None

    def _set_up(self, statement: Statement, strict: bool) -> None:
        text = self._source.cut(statement.start, statement.end)
        if RAW_BYTES.search(text):
            raise not_utf8(self._source.where(statement.line))
        if statement.kind is Kind.FUNCTION:
            written = self.write([statement])
            for sentence in written.notices - {notices.CARDS_UNCOUNTED}:
                self._notice(sentence, statement.line)
            self._here.define(statement, written.text)
            return
        if statement.flow.writes & words.CARD_LISTS:
            self._notice(notices.CARDS_PICKED, statement.line)
        self._setting_up.apply(statement, strict=strict)
        for name in statement.flow.writes & words.CARD_LISTS:
            cards = self._here.values.get(name)
            if cards.recipe or (
                cards.items and is_blank(cards.items[0][1]) and re.search(rf"{name}=\S*[$`]", text)
            ):
                self._here.cards = None
                self._notice(notices.CARDS_UNCOUNTED, statement.line)

    def carry_over(self, statements: Sequence[Statement]) -> None:
        """What a job sets up lasts for the lines below it, as it does in bash."""
        left = {each for statement in statements if not statement.background for each in statement.commands}
        if not any(each.name in self._functions or roles.sets_up(each) for each in left) and not any(
            statement.kind is Kind.FUNCTION for statement in statements
        ):
            return
        lost = loops.lost(statements, self._functions)
        may_remove_folders = any(map(roles.moves_files, left))
        for part in roles.lasting_parts(statements, self._functions):
            if loops.is_repeatable(part) and not (part.flow.reads | part.flow.writes) & lost:
                left -= set(part.commands)
                if not (may_remove_folders and all(command.name == "mkdir" for command in part.commands)):
                    self._set_up(part, strict=False)
        if any(map(roles.changes_surroundings, left)):
            self._notice(notices.NOT_CARRIED, statements[0].line)

    def write(self, statements: Sequence[Statement], guarded: bool = False, joined: bool = False) -> Written:
        writer = Writer(self._source, self._here, self._batch.python, statements)
        return writer.write(guarded=guarded, joined=joined)

    def template(self, statements: Sequence[Statement], written: Written) -> Template:
        lines = [line for loop in self.loops for line in (loop.line, loop.last_line)]
        return self._batch.template(statements, written, lines)

    def bindings(self) -> dict[str, str]:
        variables = [(loop.name, self._here.values.get(loop.name)) for loop in self.loops]
        return {name: each.items[0][1] for name, each in variables if each.is_scalar and each.items}

    def _end_detour(self, statement: Statement) -> None:
        """Lines such as `cd a && x`, `cd b && y` were written to be run apart. Bash would fail the second."""
        folder, before = self._here.values.folder, self._before_detour
        if not (folder and before and statement.commands and statement.commands[0].name == "cd"):
            return
        target = self._here.values.simple_value("".join(statement.commands[0].arguments))
        if not target or os.path.isabs(target):
            return
        if self._here.values.sealed:
            raise needs_add(self._source.where(statement.line))
        if os.path.isdir(os.path.join(before, target)) > os.path.isdir(os.path.join(folder, target)):
            self._here.go(before, statement.line)
