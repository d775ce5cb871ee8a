"""Collects the entries of one batch: their order, their options, and the limits on their size."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from gpuqueue.jobfiles import devices, notices
from gpuqueue.jobfiles.lists import replay, roles
from gpuqueue.jobfiles.lists.interpreter import Python
from gpuqueue.jobfiles.lists.parser import too_long, too_many_jobs
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import (
    Command,
    Kind,
    Names,
    PlainLines,
    Statement,
    in_turn,
    variables_read,
)
from gpuqueue.jobfiles.lists.vocabulary import DEVICE_VARIABLES
from gpuqueue.jobfiles.notices import Notices
from gpuqueue.jobfiles.source import Source, digest, printable
from gpuqueue.model.errors import InputError, TooLargeError
from gpuqueue.model.flags import FlagParser
from gpuqueue.model.limits import MAX_BATCH_JOBS, MAX_COMMAND_BYTES, MAX_FILE_BYTES
from gpuqueue.model.options import OPTIONS, Options, Scope, Value, parse_options
from gpuqueue.model.shell import RAW_BYTES, quote
from gpuqueue.model.submission import Entry

if TYPE_CHECKING:
    from gpuqueue.jobfiles.lists.writer import Written

_LINES_SEARCHED_FOR_SCRIPTS = 200


class Template(NamedTuple):
    text: str
    line: int
    options: Options
    extra: list[str]  # set-up steps of its own
    reads: Names
    calls: Names
    housekeeping: bool
    stops: bool  # its failure would have ended the list


class Batch:
    def __init__(self, source: Source, here: Surroundings, options: Options) -> None:
        self.entries: list[Entry] = []
        self.notices = Notices(source.name)
        self.python = Python(here, str(options["interpreter"]) if "interpreter" in options else None)
        self.directives_used: set[int] = set()
        self._source, self._here, self._options = source, here, options
        self._scripts = devices.Scripts(sealed=here.values.sealed)
        self._stage = 0
        self._size = 0
        self._would_stop = False  # bash would stop if some job so far failed
        self._needs_success = False

    def barrier(self) -> None:
        if self.entries and self.entries[-1].stage == self._stage:
            self._stage += 1
            self._needs_success = self._would_stop

    def stop_on_failure(self) -> None:
        self._would_stop = True

    def add_plain(self, plain: PlainLines) -> None:
        here = self._here
        commands, text = self._with_python(plain), "\n".join(plain.lines)
        shared = (
            here.replay.last_step(),
            self._stage,
            self._needs_success,
            self._with_gpus({}, plain.cards or here.cards),
        )
        pairs = zip(commands, plain.numbers, strict=True)
        if here.replay or here.file_steps:
            seen = cache(lambda reads: (here.context(reads), here.values_of(reads)))
            added = [
                Entry(command, number, *shared, here.expand(command), *seen(variables_read(command)))
                for command, number in pairs
            ]
            text = "\n".join((entry.expanded or entry.command).replace("\n", " ") for entry in added)
        else:
            added = [Entry(command, number, *shared) for command, number in pairs]
        choosing = set(devices.lines_that_choose(text))
        choosing.update(
            index
            for index, line in enumerate(plain.lines[:_LINES_SEARCHED_FOR_SCRIPTS])
            if self._scripts.choose(line, here.values.folder or here.values.start)
        )
        for index in choosing:
            self.notices.add(notices.OWN_DEVICE, plain.numbers[index])
        if max(map(len, commands)) > MAX_COMMAND_BYTES // 4:
            for entry in added:
                self._check(entry.command, entry.line or 0)
        for number in plain.numbers if plain.cards else ():
            self.notices.add(notices.CARDS_PICKED, number)
        self._would_stop |= "e" in here.values.flags and not plain.background
        self._extend(added, len(text))

    def _with_python(self, plain: PlainLines) -> list[str]:
        if self.python.interpreter:
            prefix = self.python.prefix("")
            return [prefix + line for line in plain.lines]
        programs = [line.partition(" ")[0] for line in plain.lines]
        distinct = set(programs)
        if any(program.startswith("-") for program in distinct):
            for number, program in zip(plain.numbers, programs, strict=True):
                if program.startswith("-"):
                    self.notices.add(notices.STRAY_OPTION, number)
        prefixes = {program: self.python.prefix(program) for program in distinct if program.endswith(".py")}
        if not prefixes:
            return plain.lines
        return [prefixes.get(program, "") + line for program, line in zip(programs, plain.lines, strict=True)]

    def template(
        self, statements: Sequence[Statement], written: "Written", lines: Sequence[int] = ()
    ) -> Template:
        """All of a job but the values of its loops. `lines` are further ones whose comments apply to it."""
        here = self._here
        own = [command for statement in statements for command in statement.commands]
        commands = roles.commands_of(statements, here.functions)
        names = {name for command in (*own, *commands) for name in (command.name, *command.substituted)}
        here.provide(commands)
        options = self._directives([*lines, *range(statements[0].line, statements[-1].last_line + 1)])
        reads = in_turn(statement.flow for statement in statements).reads
        housekeeping = roles.is_housekeeping(commands) and not reads & DEVICE_VARIABLES
        if any(map(roles.detaches, commands)):
            self.notices.add(notices.DETACHED, statements[0].line)
        for sentence in written.notices:
            if sentence != notices.CARDS_UNCOUNTED or not ("gpus" in options or "gpus" in self._options):
                self.notices.add(sentence, statements[0].line)
        options = {"gpus": 0} | options if housekeeping else self._with_gpus(options, written.gpus)
        extra = self._on_top(options, statements[0].line)
        if written.keeps_failure:
            extra.append(replay.keeping_failure(here.functions, "kill" in names))
        if _outlives_its_shell(statements, commands, written):
            extra.append(replay.WAIT_FOR_BACKGROUND)
            # After a `wait` the status is the list's to judge, and `>(...)` sets `$!` too.
            if "wait" not in names and not any(
                re.search(r"[<>]\(", self._source.text[command.start : command.end]) for command in commands
            ):
                extra.append(replay.REMEMBER_BACKGROUND)
        if "eval" in names or "${!" in written.text:
            reads = frozenset(here.values.variables)
        stops = any(command.name == "exit" and command.place.fallback for command in own)
        return Template(
            written.text, statements[0].line, options, extra, reads, frozenset(names), housekeeping, stops
        )

    def add(self, job: Template, bindings: Mapping[str, str], background: bool = False) -> None:
        """Adds a job whose command starts by setting the variables of the loops around it."""
        here = self._here
        prefix = "".join(f"{name}={quote(value)}; " for name, value in bindings.items())
        command = prefix + job.text
        self._check(command, job.line)
        if job.housekeeping:
            self.barrier()
        expanded = here.expand(job.text) or job.text
        if devices.chooses(expanded) or self._scripts.choose(
            expanded, here.values.folder or here.values.start
        ):
            self.notices.add(notices.OWN_DEVICE, job.line)
        entry = Entry(
            command,
            job.line,
            here.replay.last_step(*job.extra),
            self._stage,
            self._needs_success,
            job.options,
            None if expanded == job.text else prefix + expanded,
            here.context(job.reads - bindings.keys(), job.calls),
            here.values_of(job.reads - bindings.keys()),
        )
        self._extend([entry], len(command) + len(entry.expanded or ""))
        self._would_stop |= not background and (job.stops or "e" in here.values.flags)
        if job.housekeeping:
            self.barrier()
            here.values.files_pending = True
            here.replay.forget_folders()
            here.file_steps = digest(f"{entry.context}\0{command}")

    def _extend(self, entries: list[Entry], size: int) -> None:
        self.entries += entries
        self._size += size
        if len(self.entries) > MAX_BATCH_JOBS:
            raise too_many_jobs(self._source.where(self.entries[MAX_BATCH_JOBS].line or 0))
        if self._size + self._here.replay.size > 2 * MAX_FILE_BYTES:
            raise TooLargeError(
                f"{self._source.where(entries[-1].line or 0)}: written out, the jobs come to more than"
                f" {2 * MAX_FILE_BYTES >> 20} MiB. Split them into several lists."
            )

    def _check(self, command: str, line: int) -> None:
        if not command.isascii() and RAW_BYTES.search(command):
            raise not_utf8(self._source.where(line))
        if len(command.encode()) > MAX_COMMAND_BYTES:
            raise too_long(self._source.where(line))

    def _with_gpus(self, options: dict[str, Value], shown: int | None) -> dict[str, Value]:
        return options if shown is None or "gpus" in self._options else {"gpus": shown} | options

    def _directives(self, lines: Sequence[int]) -> dict[str, Value]:
        directives = self._source.directives
        found = [line for line in lines if line in directives] if directives else []
        if not found:
            return {}
        self.directives_used.update(found)
        try:
            return dict(_parse_directive(" ".join(directives[line] for line in found)))
        except (InputError, ValueError) as error:
            problem = (
                printable(str(error)) if isinstance(error, InputError) else "a quote is not closed. Close it."
            )
            raise InputError(
                f"{self._source.where(found[-1])}: in the `# gpuqueue:` comment, {problem}"
            ) from None

    def _on_top(self, options: dict[str, Value], line: int) -> list[str]:
        """Steps that let a line's own folder and variables win over the set-up, which runs after they apply."""
        values, steps = self._here.values, []
        if "cwd" in options:
            folder = os.path.join(values.folder or values.start, os.path.expanduser(str(options["cwd"])))
            options["cwd"] = os.path.normpath(folder)
            if self._here.replay:
                steps.append(
                    f"cd {quote(str(options.pop('cwd')))} || {replay.failure(self._source.where(line))}"
                )
        if isinstance(env := options.get("env"), dict):
            steps += [
                f"export {name}={quote(value)}"
                for name, value in env.items()
                if name in values.variables and name not in DEVICE_VARIABLES
            ]
        return steps


def _outlives_its_shell(
    statements: Sequence[Statement], commands: Sequence[Command], written: "Written"
) -> bool:
    """Whether the job leaves work in the background, which would be ended along with its shell."""
    if any(command.name == "kill" for command in commands):
        return False
    if any(statement.kind is Kind.OPAQUE for statement in statements):
        return "&" in written.text
    return written.has_background and (statements[0].has_loop or any(map(roles.is_work, commands)))


def not_utf8(where: str) -> InputError:
    return InputError(f"{where}: this holds text that is not UTF-8. Save the file as UTF-8.")


@cache
def _flags() -> FlagParser:
    parser = FlagParser("gpuqueue add", add_help=False)
    parser.add_options(OPTIONS.values())
    return parser


def _parse_directive(text: str) -> Options:
    options = parse_options(vars(_flags().parse_args(shlex.split(text))), as_flags=True)
    for name in options:
        if OPTIONS[name].scope is Scope.BATCH:
            raise InputError(f"{OPTIONS[name].flag} is for a whole batch. Give it to `gpuqueue add`.")
    return options
