"""Walks a parsed list from top to bottom, and decides which statements make which jobs."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.devices import is_blank
from gpuqueue.jobfiles.lists import loops, roles
from gpuqueue.jobfiles.lists import vocabulary as words
from gpuqueue.jobfiles.lists.batch import Batch, Template, not_utf8
from gpuqueue.jobfiles.lists.parser import Item, parse_statements, too_many_jobs
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import (
    LAST_PID,
    NONE,
    Flow,
    Kind,
    Names,
    PlainLines,
    Statement,
    Word,
    in_turn,
    variables_read,
)
from gpuqueue.jobfiles.lists.values import needs_add
from gpuqueue.jobfiles.lists.writer import Writer, Written
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.errors import InputError
from gpuqueue.model.limits import MAX_BATCH_JOBS
from gpuqueue.model.shell import RAW_BYTES

_ARGUMENT = re.compile(r"\$\{?[1-9@*]")


class _Exit(Exception):
    """The list ends here."""


class Planner:
    def __init__(self, source: Source, here: Surroundings, batch: Batch) -> None:
        self._source, self._here, self._batch = source, here, batch
        self._functions = here.functions
        self._notice = batch.notices.add
        self._loops: list[Statement] = []  # those being unrolled, outermost first
        self._passes = 0
        self._stranded: dict[str, int] = {}  # variables that only the job of an inner loop has, and its line
        self._pids: set[str] = set()  # the variables that only serve to wait for background jobs
        self._before_detour: str | None = None  # the folder before the `cd` of a line such as `cd a && train`

    def plan(self, items: Sequence[Item]) -> None:
        statements = [each for item in items if not isinstance(item, PlainLines) for each in item]
        if not any(command.name == "kill" for each in statements for command in each.commands):
            self._pids.add(LAST_PID)
        if _ARGUMENT.search(self._source.text):
            self._notice_arguments(items)
        units = [
            unit for item in items for unit in ([item] if isinstance(item, PlainLines) else self._split(item))
        ]
        try:
            self._units(list(_without_staggers(units)) if LAST_PID in self._pids else units)
        except _Exit:
            return
        for line in self._source.directives.keys() - self._batch.directives_used:
            self._notice(notices.STRAY_DIRECTIVE, line)

    def _notice_arguments(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, PlainLines):
                pieces = list(zip(item.numbers, item.lines, strict=True))
            else:
                own = [
                    (each.line, one)
                    for each in item
                    if each.kind is not Kind.FUNCTION
                    for one in each.commands
                ]
                if any(
                    one.name == "set" and re.match(r"--$|[^-+]", "".join(one.arguments[:1])) for _, one in own
                ):
                    return
                pieces = [(line, self._source.text[one.start : one.end]) for line, one in own]
            for line, text in pieces:
                if _ARGUMENT.search(re.sub(r"(?s)\\.|'[^']*'|<<-? *['\"].*", "", text)):
                    self._notice(notices.NO_ARGUMENTS, line)

    def plan_one(self, statements: Sequence[Statement]) -> None:
        written = Writer(self._source, self._here, self._batch.python, statements, verbatim=True).write()
        self._batch.add(self._batch.template(statements, written)._replace(housekeeping=False), {})

    def _split(self, line: list[Statement]) -> list[list[Statement]]:
        """A line is one job, unless it holds a loop or only starts things in the background."""
        if len(line) > 1 and self._holds_several(line):
            return [[statement] for statement in line]
        kept = [
            statement for statement in line if len(line) == 1 or not roles.is_monitor(statement.commands[0])
        ]
        if len(kept) < len(line):
            self._notice(notices.LEFT_OUT, line[0].line)
        return [kept] if kept else []

    def _holds_several(self, line: Sequence[Statement]) -> bool:
        others = [
            each for each in line if not roles.is_setup(each, self._functions) and not roles.is_wait(each)
        ]
        if not others or any(each.kind is Kind.FOR for each in others):
            return True
        work = [
            each
            for each in others
            if any(map(roles.is_work, each.commands)) and not roles.is_for_the_terminal(each)
        ]
        placed = [each for each in work if "_VISIBLE_DEVICES=" in self._source.text[each.start : each.end]]
        if len(placed) > 1 and all(each.background for each in placed[:-1]):
            return True
        follows_pid = LAST_PID not in self._pids or any(LAST_PID in each.flow.reads for each in others)
        return bool(work) and all(each.background for each in work) and not follows_pid

    def _units(self, units: list[Item], *, ordered: bool = False) -> None:
        """In an `ordered` run, each command in the foreground waits for those above, as in an outer loop."""
        readers: dict[str, int] = {}
        index = 0
        while index < len(units):
            unit, following = units[index], index + 1
            if self._stranded:
                self._refuse_stranded(unit)
            if isinstance(unit, PlainLines):
                self._batch.add_plain(unit)
            elif not self._is_no_job(unit, is_last=following == len(units)):
                lost = self._lost(unit)
                readers = _last_readers(units) if lost and not readers else readers
                dependents, following = _take_dependents(units, following, lost, readers)
                if any(map(loops.prepares_the_rest, unit)):
                    dependents, following = [*dependents, *units[following:]], len(units)
                if dependents:
                    self._notice(notices.JOINED, unit[0].line)
                    unit = unit + [
                        each for item in dependents for each in parse_statements(self._source, item)
                    ]
                if len(unit) > 1 or unit[0].kind is not Kind.FOR or not self._loop(unit[0]):
                    self._job(unit, ordered and not unit[0].has_loop, bool(dependents) or unit[0].has_loop)
                if self._loops and unit[0].has_loop:
                    self._stranded.update(dict.fromkeys(lost, unit[0].line))
                # One inner loop often uses what the one above it made.
                in_foreground = ordered and _is_loop(unit) and not unit[0].ampersands
                if in_foreground and any(map(_is_loop, units[following:])):
                    self._batch.barrier()
            index = following

    def _refuse_stranded(self, unit: Item) -> None:
        """Joining comes too late once an outer loop is unrolled, and an empty value could do harm."""
        flow = _flow(unit)
        for name in flow.reads & self._stranded.keys():
            raise InputError(
                f"{self._source.where(self._stranded[name])}: a later line needs ${name}, which only this loop's"
                " job will have. Set it again before that line, or run the file as one job with --as script."
            )
        for name in flow.overwrites:
            self._stranded.pop(name, None)

    def _is_no_job(self, unit: Sequence[Statement], is_last: bool) -> bool:
        """Deals with set-up, `wait` and what is left out."""
        if len(unit) > 1:
            return False
        statement, here = unit[0], self._here
        if self._keeps_pids(statement):
            return True
        if roles.is_wait(statement):
            if "e" in here.values.flags and any(command.arguments for command in statement.commands):
                self._batch.stop_on_failure()
            self._batch.barrier()
            if self._batch.entries:
                here.has_waited = here.values.files_pending = True
        elif roles.is_for_the_terminal(statement):
            self._notice(notices.LEFT_OUT, statement.line)
        elif roles.is_setup(statement, self._functions):
            self._set_up(statement, strict=True)
            if any(command.name in words.MOVING for command in statement.commands):
                self._before_detour = None
        elif self._source.text[statement.start : statement.end] in ("exit", "exit 0") and self._batch.entries:
            if not is_last:
                self._notice(notices.ENDED, statement.line)
            raise _Exit
        else:
            return False
        return True

    def _keeps_pids(self, statement: Statement) -> bool:
        """Whether it only notes or prints the id of a process that the queue now looks after."""
        names = {command.name for command in statement.commands}
        if names == {"disown"} or (
            names and statement.flow.reads & self._pids and names <= {"=", "echo", "printf"}
        ):
            self._pids |= statement.flow.writes
            return True
        return False

    def _set_up(self, statement: Statement, strict: bool) -> None:
        text = self._source.cut(statement.start, statement.end)
        if RAW_BYTES.search(text):
            raise not_utf8(self._source.where(statement.line))
        if statement.kind is Kind.FUNCTION:
            written = self._write([statement])
            for sentence in written.notices - {notices.CARDS_UNCOUNTED}:
                self._notice(sentence, statement.line)
            self._here.define(statement, written.text)
            return
        if statement.flow.writes & words.CARD_LISTS:
            self._notice(notices.CARDS_PICKED, statement.line)
        self._here.apply(statement, strict=strict)
        for name in statement.flow.writes & words.CARD_LISTS:
            cards = self._here.values.get(name)
            if cards.recipe or (
                cards.items and is_blank(cards.items[0][1]) and re.search(rf"{name}=\S*[$`]", text)
            ):
                self._here.cards = None
                self._notice(notices.CARDS_UNCOUNTED, statement.line)

    def _lost(self, unit: Sequence[Statement]) -> Names:
        """The variables that the unit's jobs set, and that the lines below cannot be given."""
        first = unit[0]
        if not any(statement.flow.writes - self._pids for statement in unit):
            return NONE
        if len(unit) == 1 and first.kind is Kind.FOR and not self._obstacle(first) and self._can_list(first):
            unit = self._body(first)
            if self._is_outer(first, unit):
                return loops.lost(unit, self._functions) - self._pids
        whole = [replace(each, kind=Kind.COMPOUND) if each.kind is Kind.FOR else each for each in unit]
        return loops.lost(whole, self._functions) - self._pids

    def _write(self, statements: Sequence[Statement], guarded: bool = False, joined: bool = False) -> Written:
        writer = Writer(self._source, self._here, self._batch.python, statements)
        return writer.write(guarded=guarded, joined=joined)

    def _template(self, statements: Sequence[Statement], written: Written) -> Template:
        lines = [line for loop in self._loops for line in (loop.line, loop.last_line)]
        return self._batch.template(statements, written, lines)

    def _bindings(self) -> dict[str, str]:
        variables = [(loop.name, self._here.values.get(loop.name)) for loop in self._loops]
        return {name: each.items[0][1] for name, each in variables if each.is_scalar and each.items}

    def _job(self, statements: Sequence[Statement], ordered: bool, joined: bool) -> None:
        first = statements[0]
        commands = [command for statement in statements for command in statement.commands]
        if first.kind is Kind.OPAQUE:
            self._notice(notices.OPAQUE, first.line)
        elif first.has_loop and first.kind is not Kind.FOR:
            self._notice(notices.loop_kept("it is a `while`, or part of a larger command"), first.line)
        self._end_detour(first)
        job = self._template(statements, self._write(statements, joined=joined))
        background = statements[-1].background
        if ordered and commands and all(map(roles.is_chatter, commands)):
            job, ordered = job._replace(options={"gpus": 0, **job.options}), False
        if ordered and not background:
            self._batch.barrier()
        self._batch.add(job, self._bindings(), background)
        if ordered and not background:
            self._batch.barrier()
            self._here.values.files_pending = True
        folder = self._here.values.folder
        self._carry_over(statements)
        if self._here.values.folder != folder:
            self._before_detour = self._before_detour or folder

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

    def _carry_over(self, statements: Sequence[Statement]) -> None:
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

    def _obstacle(self, loop: Statement) -> str | None:
        body = self._body(loop)
        return loops.obstacle(loop, body, self._functions, self._counters(body), frozenset(self._pids))

    def _counters(self, body: Sequence[Statement]) -> Names:
        """The variables that are worked out here for each pass, since they put the passes in no order."""
        inner = [each for each in body if each.kind is Kind.FOR]
        if any(self._obstacle(each) or not self._can_list(each) for each in inner):
            return NONE
        if loops.runs_at_once(body):
            return NONE.union(*(each.flow.writes for each in loops.flattened(body) if loops.counts(each)))
        return loops.dealers(body, self._functions, self._source.text)

    def _body(self, loop: Statement) -> list[Statement]:
        body = [
            statement for statement in loops.without_throttles(loop.body) if not self._keeps_pids(statement)
        ]
        return loops.without_staggers(body) if LAST_PID in self._pids else body

    def _loop(self, loop: Statement) -> bool:
        """Makes the jobs of a loop's passes, unless it has to stay one job."""
        body = self._body(loop)
        reason = self._obstacle(loop)
        if reason or not self._can_list(loop):
            reason = reason or "what it goes through is not known until earlier jobs or set-up have run"
            self._notice(notices.loop_kept(reason), loop.line)
            return False
        for throttle in loops.throttles(loop.body):
            self._notice(notices.THROTTLE, throttle.line)
            for pause in loops.pauses(throttle):
                self._source.blank(pause.start, pause.end)
        values = self._values_of(loop)
        if not values:
            self._notice(notices.NO_PASSES, loop.line)
        self._passes += len(values)
        if self._passes > 4 * MAX_BATCH_JOBS:
            raise too_many_jobs(self._source.where(loop.line))
        self._loops.append(loop)
        if self._is_outer(loop, body):
            self._unroll(loop, body, values)
        elif body and values:
            self._add_passes(loop, body, values)
        self._loops.pop()
        return True

    def _is_outer(self, loop: Statement, body: Sequence[Statement]) -> bool:
        """Whether each pass is several jobs: it has a loop, or it runs things side by side itself."""
        if loops.skips_passes(loop):
            return False
        side_by_side = any(map(roles.is_wait, body)) or sum(each.background for each in body) > 1
        inner = (
            each
            for each in body
            if each.kind is Kind.FOR and not roles.can_be_replayed(each, self._functions)
        )
        return (side_by_side and LAST_PID in self._pids) or any(not self._obstacle(each) for each in inner)

    def _can_list(self, loop: Statement) -> bool:
        """Whether what the loop goes through is known by now."""
        assert loop.header
        text = " ".join(word.text for word in loop.header.words)
        reads = variables_read(text) & loop.flow.reads
        return self._here.values.can_evaluate(text, reads, loop.header.substituted, globs=True)

    def _values_of(self, loop: Statement) -> list[str]:
        assert loop.header
        values, where = self._here.values, self._source.where(loop.line)
        texts = [self._source.cut(word.start, word.end) for word in loop.header.words]
        if loop.header.name != "let":
            return values.words(texts, where)
        step = f"gpuqueue_words+=(${loop.name}); ((${{#gpuqueue_words[@]}} <= {MAX_BATCH_JOBS})) || break"
        return values.collect(f"for {texts[0]}; do {step}; done", where, frozenset([loop.name]))

    def _unroll(self, loop: Statement, body: Sequence[Statement], values: Sequence[str]) -> None:
        here, entries = self._here, self._batch.entries
        units: list[Item] = [[statement] for statement in body]
        before = len(entries)
        headers = (word.text for word in _inner_words(body))
        alike = not any(variables_read(text) & loop.flow.writes for text in headers)
        for value in values:
            here.set(loop.name, here.values.scalar(loop.name, value))
            self._stranded.pop(loop.name, None)
            self._units(units, ordered=True)
            if alike and before + (len(entries) - before) * len(values) > MAX_BATCH_JOBS:
                raise too_many_jobs(self._source.where(loop.line))
            alike = False

    def _add_passes(self, loop: Statement, body: Sequence[Statement], values: Sequence[str]) -> None:
        here, batch = self._here, self._batch
        inherits = loops.inherited(loop, body) or loops.exports_midway(body, self._functions)
        take_turns = loops.shares_a_file(loop, body, self._functions) and not roles.is_housekeeping(
            loop.commands
        )
        if take_turns:
            self._notice(notices.PASSES_IN_TURN, loop.line)
        background = loop.background or any(statement.background for statement in body)
        # What a pass counts at its end is for the next, and the status of `((i++))` is not the job's.
        own = list(body)
        while (
            inherits
            and len(own) > 1
            and loops.counts(own[-1])
            and not any(map(roles.is_chatter, own[-1].commands))
        ):
            own.pop()
        dealers = loops.dealers(body, self._functions, self._source.text)
        job, written = None, None
        for value in values:
            here.values.put(loop.name, here.values.scalar(loop.name, value))
            if job is None or written is None or written.used_values:
                written = self._write(own, guarded=True, joined=True)
                job = self._template(body, written)
                job = job._replace(reads=job.reads - dealers)
                if loops.skips_passes(loop):
                    job = job._replace(text=f"for _ in once; do {job.text}\ndone")
            batch.add(job, self._bindings(), background)
            if take_turns:
                batch.barrier()
            if inherits:
                here.set(loop.name, here.values.get(loop.name))
                self._carry_over([each for each in body if each.flow.writes])
        if not inherits:
            here.set(loop.name, here.values.get(loop.name))
        if not loop.background:
            self._carry_over([each for each in body if not (inherits and each.flow.writes)])


def _without_staggers(units: Iterable[Item]) -> Iterator[Item]:
    """Drops each `sleep` line that follows a `&` command, and would hold a GPU for nothing."""
    follows = False
    for unit in units:
        if isinstance(unit, PlainLines):
            if follows and not unit.background and re.fullmatch(r"sleep +\S+", unit.lines[0]):
                unit = unit.part(slice(1, None))
                if not unit.lines:
                    continue
            if not follows or any(line.split()[0] not in words.CHATTER for line in unit.lines):
                follows = unit.background and unit.lines[-1].split()[0] not in words.TOOLS
        elif follows and all(map(roles.is_sleep, unit)):
            continue
        elif any(roles.does_work(each) or roles.is_wait(each) for each in unit):
            follows = unit[-1].background
        yield unit


def _flow(unit: Item) -> Flow:
    if isinstance(unit, PlainLines):
        return Flow(variables_read("\n".join(unit.lines)))
    return in_turn(statement.flow for statement in unit)


def _is_loop(unit: Item) -> bool:
    return not isinstance(unit, PlainLines) and unit[0].has_loop and not roles.is_wait(unit[0])


def _take_dependents(
    units: list[Item], first: int, lost: Names, readers: dict[str, int]
) -> tuple[list[Item], int]:
    """The units from `first` up to the last that needs a lost variable, and the index to go on from."""
    end = index = first
    while index <= max((readers.get(name, -1) for name in lost), default=-1):
        unit, index = units[index], index + 1
        flow = _flow(unit)
        if flow.reads & lost and (isinstance(unit, PlainLines) or not roles.is_wait(unit[0])):
            end, needed = index, lost
            lost |= flow.writes
        else:
            lost -= flow.overwrites
    taken = units[first:end]
    if taken and isinstance(run := taken[-1], PlainLines):
        count = max(number for number, line in enumerate(run.lines, 1) if variables_read(line) & needed)
        if count < len(run.lines):
            taken[-1], units[end - 1] = run.part(slice(count)), run.part(slice(count, None))
            return taken, end - 1
    return taken, end


def _last_readers(units: Iterable[Item]) -> dict[str, int]:
    return {name: index for index, unit in enumerate(units) for name in _flow(unit).reads}


def _inner_words(body: Iterable[Statement]) -> Iterator[Word]:
    for statement in body:
        yield from statement.header.words if statement.header else ()
        yield from _inner_words(statement.body)
