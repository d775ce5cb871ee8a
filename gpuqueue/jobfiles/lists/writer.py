"""Writes statements out as one job's command, leaving the choice of GPUs and ports to the queue."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.devices import count_cards, is_blank, peek
from gpuqueue.jobfiles.lists import launchers, roles
from gpuqueue.jobfiles.lists import vocabulary as words
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import (
    ARGUMENTS,
    NAME,
    NONE,
    Command,
    Kind,
    Statement,
    Word,
    in_turn,
    literal,
    program,
    variables_read,
)
from gpuqueue.jobfiles.source import Edit, Source, naming_the_file
from gpuqueue.model.errors import InputError
from gpuqueue.model.shell import quote

_AND = re.compile(r"(?:[ \t]|\\\n)*&&\s*(\w+|\S)")


class Written(NamedTuple):
    text: str
    gpus: int | None  # what the text shows
    notices: set[str]
    has_background: bool
    keeps_failure: bool  # a command's failure would be hidden by those after it
    used_values: bool  # so the same statements may come out differently in a loop's next pass


def with_interpreter(interpreter: str, line: str) -> str:
    return f"{quote(interpreter)} -u {line}"


class Python:
    """Decides what runs a Python file that stands where a command should."""

    def __init__(self, here: Surroundings, interpreter: str | None) -> None:
        self.interpreter = interpreter
        self._values = here.values
        self._known: dict[tuple[str, str | None, bool], str] = {}

    def prefix(self, name: str) -> str:
        if self.interpreter:
            return with_interpreter(self.interpreter, "")
        values = self._values
        if values.sealed:
            raise InputError(
                f"only the file itself shows what runs {name[:100]!r}, and the daemon opens no file of yours. "
                "Write `python` before it, or give the list to `gpuqueue add`."
            )
        key = name, values.folder, values.activated
        if key not in self._known:
            path = (
                os.path.join(values.folder or values.start, os.path.expanduser(name))
                if "/" in name
                else self._find(name)
            )
            if path and os.access(path, os.X_OK) and (peek(path) or "").startswith("#!"):
                self._known[key] = ""
            else:
                only_3 = not values.activated and not self._find("python") and self._find("python3")
                self._known[key] = "python3 -u " if only_3 else "python -u "
        return self._known[key]

    def _find(self, name: str) -> str | None:
        folders = "".join(value for _, value in self._values.get("PATH").items).split(":")
        paths = (os.path.join(self._values.folder or "", folder, name) for folder in folders)
        return next(filter(os.path.isfile, paths), None)


class Writer:
    """For one job. A `verbatim` one was typed on the command line, so nothing in it is left out."""

    def __init__(
        self,
        source: Source,
        here: Surroundings,
        python: Python,
        statements: Sequence[Statement],
        verbatim: bool = False,
    ) -> None:
        self._source, self._here, self._python = source, here, python
        self._statements, self._verbatim = statements, verbatim
        self._notices: set[str] = set()
        self._used_values = False
        self._exported = here.cards
        self._counts: list[int | None] = []
        self._uncounted = False
        self._followed: set[str] = set()  # functions
        self._edits: list[Edit] = []

    def write(self, *, guarded: bool = False, joined: bool = False) -> Written:
        """In a `guarded` job, set-up that fails ends it. A `joined` one fails if any real command does."""
        here, statements = self._here, self._statements
        own = [command for statement in statements for command in statement.commands]
        commands = roles.commands_of(statements, here.functions)
        # With `break`, a loop may be trying until something succeeds.
        joined = joined and all(command.name != "break" for command in commands)
        excuses_end = joined and self._ends_with_a_guard()
        keeps_failure = excuses_end or (joined and (len(commands) > 1 or statements[0].has_loop))
        if keeps_failure:
            self._note_failures(own, excuses_end)
        self._rewrite_all(own)
        self._add_interpreter(own)
        if guarded:
            self._edits += here.guards([command for command in own if not command.place.tested], "exit")
        called = [here.functions[command.name] for command in own if command.name in here.functions]
        ampersands = self._drop_ampersand(own)
        pieces = []
        for statement in statements:
            edits = [edit for edit in self._edits if statement.start <= edit[0] <= statement.end]
            text = self._source.cut(statement.start, statement.end, edits).strip(" \t")
            if text == ":" and edits and len(statements) > 1:
                continue
            in_background = any(start == statement.start and at >= statement.end for start, at in ampersands)
            multiline = "\n" in text or statement.kind is Kind.OPAQUE
            pieces += [text, " & " if in_background else "\n" if multiline else "; "]
        text = "".join(pieces[:-1]) + (" &" if pieces[-1:] == [" & "] else "")
        if excuses_end and pieces[-1] != " & ":
            text += pieces[-1] + ":"
        has_background = not self._verbatim and bool(ampersands or any(each.ampersands for each in called))
        gpus = self._gpus()
        return Written(
            text if self._verbatim else naming_the_file(text) or ":",
            gpus,
            self._notices,
            has_background,
            keeps_failure,
            self._used_values,
        )

    def _ends_with_a_guard(self) -> bool:
        """As in `[ -f x ] && job`, whose status is 1 where there is nothing to do."""
        last = self._statements[-1]
        while last.kind is Kind.FOR and last.body:
            last = last.body[-1]
        if last.kind is not Kind.SEQUENCE or not last.commands or last.commands[0].place.tested:
            return False
        return last.commands[0].name in words.MAY_FAIL and bool(self._after_and(last.commands[0]))

    def _after_and(self, command: Command) -> str | None:
        found = _AND.match(self._source.text, command.end)
        return found[1] if found else None

    def _note_failures(self, commands: list[Command], excuses_end: bool) -> None:
        """Bash's ERR trap passes over a command before `&&`."""
        last = self._statements[-1]
        speaks_for_itself = not excuses_end and all(each.kind is Kind.SIMPLE for each in last.body)
        for command in commands:
            if command.start >= last.start and speaks_for_itself and last.kind is Kind.SEQUENCE:
                return
            is_real = (
                roles.is_work(command) or roles.moves_files(command)
            ) and command.name not in words.MAY_FAIL
            is_free = not command.place.tested and not command.place.isolated
            if is_real and is_free and self._after_and(command) not in (None, *words.JUMPING):
                self._edits += [
                    (command.start, command.start, "{ "),
                    (command.end, command.end, " || gpuqueue_failed; }"),
                ]

    def _gpus(self) -> int | None:
        known = [count for count in self._counts if count is not None]
        if not self._counts:
            return self._exported
        if self._uncounted and max(known, default=0) <= 1:
            self._notices.add(notices.CARDS_UNCOUNTED)
        return max(known) if len(known) == len(self._counts) or any(known) else None

    def _drop_ampersand(self, commands: list[Command]) -> list[tuple[int, int]]:
        """Drops the `&` that only sends the job's own work to the background, and gives those that stay."""
        statements = self._statements
        ampersands = [each for statement in statements for each in statement.ampersands]
        if not ampersands:
            return ampersands
        start, at = max(ampersands, key=lambda each: each[1])
        followed = [command for command in commands if command.start > at]
        work = [command for command in commands if start <= command.start < at and roles.is_work(command)]
        is_needed = not work or len(ampersands) > 1 or any(map(roles.is_work, followed))
        rest = self._source.text[at : statements[-1].end]
        if rest and (self._verbatim or is_needed or "$!" in rest):
            return ampersands
        is_ended = self._source.text[at + 1 : at + 100].lstrip(" \t").startswith(("\n", "#", ";", ")"))
        self._edits.append((at, at + 1, "" if is_ended else ";"))
        return [each for each in ampersands if each[1] != at]

    def _rewrite_all(self, commands: Sequence[Command]) -> None:
        """Follows calls into the list's functions. A device list before a call holds for all of it."""
        for command in commands:
            function = self._here.functions.get(command.name)
            if function is None:
                self._rewrite(command)
                continue
            exported = self._exported
            has_devices = any(_variable(word) in words.DEVICE_VARIABLES for word in command.assignments)
            if has_devices:
                self._rewrite(command)
                self._exported = self._counts[-1]
            if command.name not in self._followed:
                self._followed.add(command.name)
                self._rewrite_all(function.commands)
            if has_devices:
                self._exported = exported

    def _rewrite(self, command: Command) -> None:
        if roles.is_monitor(command) and not command.place.isolated and not self._verbatim:
            self._notices.add(notices.LEFT_OUT)
            self._edits.append((command.start, command.end, ":"))
            return
        if command.name == "=" or command.name in words.DECLARING:
            self._rewrite_declaration(command)
            return
        rest, settings = list(command.words), list(command.assignments)
        removed: list[Word] = []
        while len(rest) > 1 and program(rest[0].text) in words.DETACHERS and rest[1].text[0] not in "-{(":
            removed.append(rest.pop(0))
        if rest and program(rest[0].text) in words.WRAPPERS:
            for word in rest[1:]:
                if word.text.endswith((".py", ".sh")) or program(word.text).startswith("python"):
                    break
                settings.append(word)
        cards = self._exported
        for word in settings:
            if _variable(word) in words.DEVICE_VARIABLES and "=" in word.text:
                removed.append(word)
                cards = self._count(word, command) if _variable(word) in words.CARD_LISTS else cards
        starts = sorted(word.start for word in (*command.assignments, *command.words))
        for word in removed:
            end = next((start for start in starts if start > word.start), word.end)
            between = self._source.text[word.end : end]
            self._edits.append((word.start, word.end if between.strip(" \t\n\\") else end, ""))
        rest = [word for word in rest if word not in removed]
        launched = self._rewrite_launcher(rest, command) if rest else None
        if removed or roles.is_work(command):
            self._counts.append(cards if launched is None else launched)

    def _rewrite_declaration(self, command: Command) -> None:
        named = [word for word in (*command.assignments, *command.words[1:]) if not word.text.startswith("-")]
        devices = [word for word in named if _variable(word) in words.DEVICE_VARIABLES]
        for word in devices:
            if _variable(word) in words.CARD_LISTS and "=" in word.text:
                self._exported = self._count(word, command)
        if devices and len(devices) == len(named):
            self._edits.append((command.start, command.end, ":"))
        else:
            self._edits += [(word.start, word.end, "") for word in devices]
        if roles.is_work(command):
            self._counts.append(self._exported)

    def _count(self, assignment: Word, command: Command) -> int | None:
        self._notices.add(notices.CARDS_PICKED)
        text = (literal(assignment.text) or assignment.text).partition("=")[2]
        if re.fullmatch(r"\$\(\([^()]*\)\)", text):
            return 1
        value = self._expand(text, command)
        if literal(text) is None and is_blank("".join(value or ())):
            value = None
        self._uncounted |= value is None
        return None if value is None else count_cards(",".join(value))

    def _rewrite_launcher(self, rest: list[Word], command: Command) -> int | None:
        texts: list[str] = []
        for word in rest:
            # As in `$LAUNCH train.py` or `torchrun $ARGS train.py`: the flags are inside the variable.
            hides_flags = re.fullmatch(rf'\$\{{?{NAME}\}}?|"?\$\{{{NAME}\[@\]\}}"?', word.text) and (
                not texts
                or (launchers.rewrite(texts, literal) and not any(each.endswith(".py") for each in texts))
            )
            fields = self._expand(word.text, command) if hides_flags else None
            if fields and (not texts or fields[0].startswith("-")):
                texts += map(quote, fields)
            else:
                texts.append(self._source.cut(word.start, word.end))
        launch = launchers.rewrite(texts, lambda text: " ".join(self._expand(text, command) or ()) or None)
        if launch is None:
            return None
        self._edits.append((rest[0].start, rest[-1].end, " ".join(launch.words)))
        self._uncounted |= launch.gpus is None and launch.names_a_count
        return launch.gpus

    def _expand(self, word: str, command: Command) -> list[str] | None:
        """The fields of one of the command's words, if they are known before the job runs."""
        if (value := literal(word)) is not None:
            return [value]
        self._used_values = True
        values, statements = self._here.values, self._statements
        reads = variables_read(word)
        if ARGUMENTS in reads or statements[0].kind is Kind.FUNCTION:
            return None
        if statements[0].start <= command.start <= statements[-1].end:
            statements = [each for each in statements if each.start <= command.start]
        else:
            called = (
                each for each in self._here.functions.values() if each.start <= command.start < each.end
            )
            if any(reads & part.flow.writes for function in called for part in function.body):
                return None
        before: list[Statement] = []
        if changed := reads & in_turn(statement.flow for statement in statements).writes:
            parts = roles.lasting_parts(statements, self._here.functions)
            for part in reversed([part for part in parts if part.end <= command.start]):
                if part.flow.writes & reads:
                    before.insert(0, part)
                    reads = reads - part.flow.overwrites | part.flow.reads
            if (
                not all(map(roles.only_assigns, before))
                or changed - in_turn(part.flow for part in before).writes
            ):
                return None
        programs = NONE.union(*(each.substituted for part in before for each in part.commands))
        programs |= command.substituted if re.search(r"\$\((?!\()|`", word) else NONE
        text = "\n".join(self._source.cut(part.start, part.end) for part in before)
        if (
            programs - words.TOOLS
            or "mktemp" in programs
            or not values.can_evaluate(f"{text} {word}", reads, programs, globs=False)
        ):
            return None
        changes = in_turn(part.flow for part in before).writes | reads
        return values.words([word], self._source.where(statements[0].line), text, changes)

    def _add_interpreter(self, commands: list[Command]) -> None:
        """Before each Python file that is no command; with --interpreter, before each line's main command."""
        main = set()
        if self._python.interpreter:
            for statement in self._statements:
                work = [
                    each
                    for each in statement.commands
                    if roles.is_work(each) and each.name not in self._here.functions
                ]
                main.update(work[:1])
        for command in commands:
            first = next((word for word in command.words if program(word.text) not in words.DETACHERS), None)
            if first and (command in main or first.text.rstrip("\"'").endswith(".py")):
                name = "".join(self._expand(first.text, command) or [first.text])
                self._edits.append((first.start, first.start, self._python.prefix(name)))


def _variable(word: Word) -> str:
    return re.split(r"\+?=", word.text.strip("\"'"), maxsplit=1)[0]
