"""Edits one job's commands to leave the choice of GPUs and ports to the queue, and counts its GPUs."""

import re
from collections.abc import Sequence

from gpuqueue.jobfiles import notices
from gpuqueue.jobfiles.devices import count_cards, is_blank
from gpuqueue.jobfiles.lists import launchers, roles
from gpuqueue.jobfiles.lists import vocabulary as words
from gpuqueue.jobfiles.lists.interpreter import Python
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
from gpuqueue.jobfiles.source import Edit, Source
from gpuqueue.model.shell import quote


class Rewriter:
    def __init__(
        self,
        source: Source,
        here: Surroundings,
        python: Python,
        statements: Sequence[Statement],
        verbatim: bool,
    ) -> None:
        self.notices: set[str] = set()
        self.used_values = False
        self._source, self._here, self._python = source, here, python
        self._statements, self._verbatim = statements, verbatim
        self._exported = here.cards
        self._counts: list[int | None] = []
        self._uncounted = False
        self._followed: set[str] = set()  # functions
        self._edits: list[Edit] = []

    def rewrite(self, commands: list[Command]) -> list[Edit]:
        self._rewrite_all(commands)
        self._add_interpreter(commands)
        return self._edits

    def gpus(self) -> int | None:
        known = [count for count in self._counts if count is not None]
        if not self._counts:
            return self._exported
        if self._uncounted and max(known, default=0) <= 1:
            self.notices.add(notices.CARDS_UNCOUNTED)
        return max(known) if len(known) == len(self._counts) or any(known) else None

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
            self.notices.add(notices.LEFT_OUT)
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
        self.notices.add(notices.CARDS_PICKED)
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
        self.used_values = True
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
