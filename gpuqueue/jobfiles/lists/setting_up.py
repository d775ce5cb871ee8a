"""Follows a list's set-up: fixes the values that are known now, and leaves the rest for jobs to replay."""

import os
import re
from collections.abc import Iterable

from gpuqueue.jobfiles.devices import peek
from gpuqueue.jobfiles.lists import replay, roles
from gpuqueue.jobfiles.lists import vocabulary as words
from gpuqueue.jobfiles.lists.replay import ACTIVATION, Step
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import (
    ARGUMENTS,
    NAME,
    NONE,
    Command,
    Kind,
    Names,
    Statement,
    variables_read,
)
from gpuqueue.jobfiles.lists.values import Values, Variable
from gpuqueue.jobfiles.source import Edit, Source, digest, naming_the_file
from gpuqueue.model.shell import quote

_LONG_FLAGS = {"errexit": "e", "nounset": "u", "noglob": "f", "allexport": "a"}


class SetUp:
    def __init__(self, source: Source, here: Surroundings) -> None:
        self._source, self._here = source, here
        self._values, self._replay = here.values, here.replay
        self._folders: list[str] = []  # the stack of pushd

    def apply(self, statement: Statement, *, strict: bool = True, past_guard: bool = False) -> None:
        """Takes in set-up. Unless it is `strict`, a failure is left to the job whose line holds it.

        With `past_guard`, the statement is also a guard, whose own job has decided that the script goes on.
        """
        self._here.provide(statement.commands)
        simple = _the_command(statement)
        if past_guard:
            self._replay_as_written(statement, strict, past_guard)
            return
        if roles.only_assigns(statement, self._here.functions) and self._assign(statement):
            return
        if simple and simple.name in words.MOVING and self._move(simple, statement, strict):
            return
        if simple and simple.name == "mkdir" and self._make_folders(simple, statement.line, strict):
            return
        if statement.kind is Kind.SEQUENCE and all(
            roles.is_setup(part, self._here.functions) and not part.commands[0].place.tested
            for part in statement.body
        ):
            for part in statement.body:
                self.apply(part, strict=strict)
        else:
            self._replay_as_written(statement, strict)

    def _assign(self, statement: Statement) -> bool:
        """Evaluates the statement now, if that gives the values that the jobs would get."""
        values, flow = self._values, statement.flow
        where, text = self._source.where(statement.line), self._source.cut(statement.start, statement.end)
        simple = re.fullmatch(rf"(export +)?({NAME})=(\S*|\"[^\"]*\"|'[^']*')", text)
        if (
            simple
            and values.get(simple[2]).is_scalar
            and (value := values.simple_value(simple[3])) is not None
        ):
            variable = values.scalar(simple[2], value)
            self._here.set(simple[2], variable._replace(attributes="x") if simple[1] else variable)
            return True
        commands = roles.commands_of([statement], self._here.functions)
        text_of_all = "\n".join([text, *(self._source.text[each.start : each.end] for each in commands)])
        programs = NONE.union(*(command.substituted for command in (*statement.commands, *commands)))
        if programs and self._here.has_waited:
            return False
        tools = {command.name for command in commands if not roles.is_chatter(command)}
        programs |= tools & (words.TOOLS | words.LOOKUPS) - words.SELF_CONTAINED
        # A device list may build on the caller's, which no job will see.
        reads = flow.reads - words.DEVICE_VARIABLES if flow.writes <= words.DEVICE_VARIABLES else flow.reads
        reads |= {
            name for name in flow.writes - flow.overwrites if name in values.variables
        } - words.DEVICE_VARIABLES
        if not values.can_evaluate(text_of_all, reads, programs, globs="=(" in text or statement.has_loop):
            return False
        succeeded, variables = values.run(text, flow.writes, where)
        if (
            not succeeded
            and programs
            and values.folders_pending
            and programs - words.SELF_CONTAINED - {"grep"}
        ):
            return False
        if (
            not succeeded
            and "e" in values.flags
            and statement.kind is Kind.SIMPLE
            and statement.commands[0].name != "let"
        ):
            self._replay.add(Step(replay.failure(where)))
        for name, variable in variables.items():
            if name in flow.overwrites or variable != values.get(name):
                self._here.set(name, variable)
        return True

    def _arguments(self, command: Command, line: int) -> list[str] | None:
        """The command's arguments, if they are known by now."""
        text = " ".join(command.arguments)
        if command.assignments or (command.substituted and self._here.has_waited):
            return None
        if not self._values.can_evaluate(text, variables_read(text), command.substituted, globs=True):
            return None
        return self._values.words(command.arguments, self._source.where(line))

    def _move(self, command: Command, statement: Statement, strict: bool) -> bool:
        values, line = self._values, statement.line
        if values.get("CDPATH").items or values.folder is None:
            return False
        folder: str | None
        match command.name, self._arguments(command, line):
            case "popd", [] if self._folders:
                folder = self._folders.pop()
            case "cd", ["-"]:
                folder = self._here.previous_folder
            case "cd", [] if not command.arguments:
                folder = values.env.get("HOME")
            case "cd" | "pushd", [target] if not target.startswith(("-", "+")):
                folder = os.path.normpath(os.path.join(values.folder, target))
            case _:
                return False
        if folder is None:
            return False
        if (
            strict
            or values.sealed
            or os.path.isdir(folder)
            or values.folders_pending
            or values.files_may_change
        ):
            if command.name == "pushd":
                self._folders.append(values.folder)
            self._here.go(folder, line, self._complaint(statement))
        return True

    def _complaint(self, statement: Statement) -> str:
        """The messages of `cd x || { echo "no x"; exit 1; }`."""
        messages = filter(roles.is_chatter, statement.commands)
        return "; ".join(self._source.cut(command.start, command.end) for command in messages)

    def _make_folders(self, command: Command, line: int, strict: bool) -> bool:
        names = [
            name for name in self._arguments(command, line) or [] if name not in ("-p", "-pv", "--parents")
        ]
        if (
            not names
            or self._values.folder is None
            or any(name.startswith("-") or not name for name in names)
        ):
            return False
        otherwise = replay.failure(self._source.where(line)) if strict else ":"
        for name in names:
            path = os.path.join(self._values.folder, name)
            self._values.folders_pending |= self._values.sealed or not os.path.isdir(path)
            self._replay.add(
                Step(f"[ -d {quote(path)} ] || mkdir -p {quote(path)} || {otherwise}", makes_folders=True)
            )
        return True

    def _replay_as_written(self, statement: Statement, strict: bool, past_guard: bool = False) -> None:
        values, flow = self._values, statement.flow
        commands = roles.commands_of([statement], self._here.functions)
        names = {command.name for command in commands if roles.sets_up(command)}
        edits = exit_on_failure(
            statement.commands, replay.failure(self._source.where(statement.line)) if strict else "", values
        )
        text = naming_the_file(self._source.cut(statement.start, statement.end, edits))
        # The status of `[ -d x ] && cd x` must not become that of the whole set-up, which `set -e` would see.
        text = f"{text}\n:" if strict else f"{{ {text}\n}} || :"
        if past_guard:
            # A job that asked again could get another answer, as after `if [ -d out ]; then exit; else mkdir out`.
            text = f"exit() {{ :; }}\n{{ {text}\n}} &>/dev/null\nunset -f exit"
        values.folders_pending |= "mkdir" in names
        if names == {"mkdir"}:
            self._replay.add(Step(text, reads=None, makes_folders=True))
            return
        sourced = {
            each: self._read_sourced(each, statement.line) for each in commands if roles.activates(each)
        }
        written = self._source.cut(statement.start, statement.end)
        reads = flow.reads.union(*(variables_read(content or "") for content in sourced.values()))
        recipe = digest(
            repr((written, self._here.named(reads), values.folder != values.start and values.folder))
        )
        if sourced or flow.writes & words.DEVICE_VARIABLES:
            text = replay.keeping_devices(text)
        if names & words.MOVING:
            text = self._hand_over_folders() + text

        if sourced:
            switches = len(commands) == 1 and re.search(r"\bactivate\b", written)
            self._replay.add(Step(text, ACTIVATION + recipe if switches else recipe, None))
        elif names == {"="} and len(flow.writes) == 1 and flow.writes == flow.overwrites:
            runs_programs = any(command.substituted for command in commands)
            self._replay.add(Step(text, min(flow.writes), None if runs_programs else flow.reads))
        else:
            self._replay.add(Step(text, reads=None))
        if not names <= words.ASSIGNING:
            self._here.add_effect(recipe)

        for name in flow.writes:
            self._lose(name, recipe, exported="export" in names)
        for command in commands:
            self._follow_options(command, recipe)
        for command, content in sourced.items():
            if not (content and _the_command(statement) and self._take_constants(content, statement.line)):
                self._follow_activation(command, content, recipe)

    def _hand_over_folders(self) -> str:
        """Tells the job what `popd` and `cd -` would find: earlier moves were replayed as a single `cd`."""
        text = "".join(f"pushd -n {quote(folder)} >/dev/null; " for folder in self._folders)
        text += f"OLDPWD={quote(self._here.previous_folder)}; " if self._here.previous_folder else ""
        self._values.folder = self._here.previous_folder = None
        self._folders.clear()
        return text

    def _lose(self, name: str, recipe: str, exported: bool = False) -> None:
        exported = exported or "a" in self._values.flags or "x" in self._values.get(name).attributes
        self._here.set(name, Variable("x" if exported else "", recipe=recipe))

    def _follow_options(self, command: Command, recipe: str) -> None:
        arguments = command.arguments
        if command.name == "shopt":
            self._values.teach(
                " ".join(["shopt", *(word for word in arguments if re.fullmatch(r"-[su]|\w*glob\w*", word))])
            )
        elif command.name == "set":
            for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
                if word == "--" or (word is arguments[0] and word[0] not in "-+"):
                    break
                if word[0] in "-+":
                    flags = {*word[1:], _LONG_FLAGS.get(following, "") if "o" in word else ""}
                    self._values.flags = (
                        self._values.flags | flags if word[0] == "-" else self._values.flags - flags
                    )

    def _read_sourced(self, command: Command, line: int) -> str | None:
        if (
            command.name not in words.SOURCING
            or not self._values.local
            or command.substituted - words.TOOLS
            or self._values.folder is None
        ):
            return None
        arguments = self._arguments(command, line)
        return peek(os.path.join(self._values.folder, arguments[0])) if arguments else None

    def _take_constants(self, content: str, line: int) -> bool:
        """Evaluates a sourced file that holds only constants. Any other could do anything, so is not run."""
        values, assigned = self._values, _assigned(content)
        if values.files_may_change or not _holds_only_constants(content):
            return False
        if not values.can_evaluate("", variables_read(content) - assigned, NONE, globs=False):
            return False
        for name, variable in values.run(content, assigned, self._source.where(line))[1].items():
            if variable != values.get(name):
                self._here.set(name, variable)
        return True

    def _follow_activation(self, command: Command, content: str | None, recipe: str) -> None:
        """Forgets the values that it may have changed."""
        values, assigned = self._values, _assigned(content or "")
        values.activated = True
        is_unseen = (
            content is None
            and command.name in words.SOURCING
            and "activate" not in "".join(command.arguments)
        )
        # A file that parses the script's options, as Kaldi's do, can set any variable.
        is_unseen |= bool(values.get(ARGUMENTS).items) and bool(
            re.search(r"(?m)(?:^|;)\s*shift\b", content or "")
        )
        if is_unseen or values.activation_sets is None:
            values.activation_sets = None
        else:
            values.activation_sets |= assigned
        for name in values.variables.keys() - words.DEVICE_VARIABLES:
            if is_unseen or name in assigned or re.fullmatch(words.TOOLCHAIN, name):
                self._lose(name, recipe + digest(repr(values.variables[name])))
        if content and re.search(r"(?m)^cd ", content):
            values.folder = None


def exit_on_failure(commands: Iterable[Command], otherwise: str, values: Values) -> list[Edit]:
    """Edits that end the shell when set-up fails, and let `mkdir` lose a race with another job."""
    edits: list[Edit] = []
    for command in filter(roles.sets_up, commands):
        if command.name == "mkdir" and "-p" not in command.arguments:
            edits.append((command.words[0].end, command.words[0].end, " -p"))
        can_fail = command.name in words.MOVING or command.name == "mkdir" or roles.activates(command)
        if can_fail and otherwise and not command.place.tested:
            # A file's status is that of its last line, and that often is a harmless test.
            lenient = command.name in words.SOURCING and len(command.words) == 2 and "e" not in values.flags
            excuse = f" || [ -r {command.arguments[0]} ]" if lenient else ""
            edits += [
                (command.start, command.start, "{ "),
                (command.end, command.end, f"{excuse} || {otherwise}; }}"),
            ]
    return edits


def _assigned(text: str) -> Names:
    return frozenset(re.findall(rf"\b({NAME})\+?=", text)) - words.DEVICE_VARIABLES


def _the_command(statement: Statement) -> Command | None:
    """The one command of `cd x`, or of `cd x || exit`."""
    first, *rest = statement.commands
    if statement.kind is Kind.SIMPLE:
        return first
    exits = rest and rest[-1].name == "exit" and all(command.place.fallback for command in rest)
    return (
        first if statement.kind is Kind.SEQUENCE and exits and statement.body[0].kind is Kind.SIMPLE else None
    )


def _holds_only_constants(text: str) -> bool:
    piece = rf"""[\w@%+=:,./~-]|\$(?=\w)|\$\{{{NAME}\}}|'[^']*'|"[^"`(\\]*\""""
    assignment = rf"(?:export +)?{NAME}=(?:\((?:{piece}|\s)*\)|(?:{piece})*)"
    line = re.compile(rf"[ \t]*(?:#.*|{assignment}(?:[ \t]+#.*|[ \t]*))?\n")
    position, text = 0, text + "\n"
    while found := line.match(text, position):
        position = found.end()
    return position == len(text)
