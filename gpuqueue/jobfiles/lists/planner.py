"""Walks a parsed list from top to bottom, and decides which statements make which jobs."""

from collections.abc import Iterable, Iterator, Sequence

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.lists import loops, roles
from gpuqueue.jobfiles.lists.batch import Batch
from gpuqueue.jobfiles.lists.jobs import Jobs
from gpuqueue.jobfiles.lists.parser import Item, parse_statements, too_many_jobs
from gpuqueue.jobfiles.lists.passes import Passes
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import LAST_PID, Kind, PlainLines, Statement, Word, variables_read
from gpuqueue.jobfiles.lists.units import (
    flow_of_unit,
    is_loop,
    last_readers,
    take_dependents,
    without_staggers,
)
from gpuqueue.jobfiles.source import Source
from gpuqueue.model.errors import InputError
from gpuqueue.model.limits import MAX_BATCH_JOBS


class _Exit(Exception):
    """The list ends here."""


class Planner:
    def __init__(self, source: Source, here: Surroundings, batch: Batch) -> None:
        self._source, self._here, self._batch = source, here, batch
        self._functions = here.functions
        self._notice = batch.notices.add
        self._jobs = Jobs(source, here, batch)
        self._passes = Passes(source, here, batch, self._jobs)
        self._passes_made = 0
        self._stranded: dict[str, int] = {}  # variables that only the job of an inner loop has, and its line

    def plan(self, items: Sequence[Item]) -> None:
        statements = [each for item in items if not isinstance(item, PlainLines) for each in item]
        if not any(command.name == "kill" for each in statements for command in each.commands):
            self._passes.pids.add(LAST_PID)
        units = [
            unit for item in items for unit in ([item] if isinstance(item, PlainLines) else self._split(item))
        ]
        try:
            self._units(list(without_staggers(units)) if LAST_PID in self._passes.pids else units)
        except _Exit:
            self._batch.directives_used.update(self._source.directives)  # those below are not astray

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
        follows_pid = LAST_PID not in self._passes.pids or any(LAST_PID in each.flow.reads for each in others)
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
                lost = self._passes.lost(unit)
                readers = last_readers(units) if lost and not readers else readers
                dependents, following = take_dependents(units, following, lost, readers)
                if any(map(loops.prepares_the_rest, unit)):
                    dependents, following = [*dependents, *units[following:]], len(units)
                if dependents:
                    self._notice(notices.JOINED, unit[0].line)
                    unit = unit + [
                        each for item in dependents for each in parse_statements(self._source, item)
                    ]
                if len(unit) > 1 or unit[0].kind is not Kind.FOR or not self._loop(unit[0]):
                    self._jobs.add(
                        unit, ordered and not unit[0].has_loop, bool(dependents) or unit[0].has_loop
                    )
                if self._jobs.loops and unit[0].has_loop:
                    self._stranded.update(dict.fromkeys(lost, unit[0].line))
                # One inner loop often uses what the one above it made.
                in_foreground = ordered and is_loop(unit) and not unit[0].ampersands
                if in_foreground and any(map(is_loop, units[following:])):
                    self._batch.barrier()
            index = following

    def _refuse_stranded(self, unit: Item) -> None:
        """Joining comes too late once an outer loop is unrolled, and an empty value could do harm."""
        flow = flow_of_unit(unit)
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
        if self._passes.keeps_pids(statement):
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
            self._jobs.follow(statement)
        elif self._source.text[statement.start : statement.end] in ("exit", "exit 0") and self._batch.entries:
            if not is_last:
                self._notice(notices.ENDED, statement.line)
            raise _Exit
        else:
            return False
        return True

    def _loop(self, loop: Statement) -> bool:
        """Makes the jobs of a loop's passes, unless it has to stay one job."""
        body = self._passes.body(loop)
        reason = self._passes.obstacle(loop)
        if reason or not self._passes.can_list(loop):
            reason = reason or "what it goes through is not known until earlier jobs or set-up have run"
            self._notice(notices.loop_kept(reason), loop.line)
            return False
        for throttle in loops.throttles(loop.body):
            self._notice(notices.THROTTLE, throttle.line)
            for pause in loops.pauses(throttle):
                self._source.blank(pause.start, pause.end)
        values = self._passes.values_of(loop)
        if not values:
            self._notice(notices.NO_PASSES, loop.line)
        self._passes_made += len(values)
        if self._passes_made > 4 * MAX_BATCH_JOBS:
            raise too_many_jobs(self._source.where(loop.line))
        self._jobs.loops.append(loop)
        if self._passes.is_outer(loop, body):
            self._unroll(loop, body, values)
        elif body and values:
            self._passes.add(loop, body, values)
        self._jobs.loops.pop()
        return True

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


def _inner_words(body: Iterable[Statement]) -> Iterator[Word]:
    for statement in body:
        yield from statement.header.words if statement.header else ()
        yield from _inner_words(statement.body)
