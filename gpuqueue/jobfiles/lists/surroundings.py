"""Follows a list's set-up: fixes the values that are known now, and leaves the rest for jobs to replay."""

import os
import re
from collections.abc import Iterable

from gpuqueue.jobfiles.devices import count_cards, peek
from gpuqueue.jobfiles.lists import replay, roles
from gpuqueue.jobfiles.lists import vocabulary as words
from gpuqueue.jobfiles.lists.replay import ACTIVATION, Replay, Step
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
_FOLDER = "PWD"


class Surroundings:
    """What a job that stands at this point of the list starts in."""

    def __init__(self, source: Source, values: Values) -> None:
        self.values = values
        self.replay = Replay()
        self.functions: dict[str, Statement] = {}
        self.cards: int | None = None  # how many the exported device list names
        self.has_waited = False
        self._source = source
        self._definitions: dict[str, str] = {}  # of functions
        self._effects: dict[str, None] = {}  # digests of the steps whose outcome only a job sees
        self.file_steps = ""  # a digest of the jobs so far that change files for those below them
        self._exported: set[str] = set()
        self._hooks: set[str] = set()
        self._folders: list[str] = []  # the stack of pushd
        self._previous_folder: str | None = None
        self._summary: tuple[str, str] | None = None
        if re.search(r"\$\{?0|BASH_SOURCE", source.text):
            self.replay.add(Step(f"gpuqueue_file={quote(values.path)}; BASH_ARGV0=$gpuqueue_file"))

    def apply(self, statement: Statement, *, strict: bool = True) -> None:
        """Takes in set-up. Unless it is `strict`, a failure is left to the job whose line holds it."""
        self.provide(statement.commands)
        simple = _the_command(statement)
        if roles.only_assigns(statement) and self._assign(statement):
            return
        if simple and simple.name in words.MOVING and self._move(simple, statement.line, strict):
            return
        if simple and simple.name == "mkdir" and self._make_folders(simple, statement.line, strict):
            return
        if statement.kind is Kind.SEQUENCE and all(
            roles.is_setup(part, self.functions) and not part.commands[0].place.tested
            for part in statement.body
        ):
            for part in statement.body:
                self.apply(part, strict=strict)
        else:
            self._replay_as_written(statement, strict)

    def define(self, function: Statement, text: str) -> None:
        self.provide(function.commands)
        self.functions[function.name] = function
        self._definitions[function.name] = text
        self.values.teach(text)
        self.replay.add(Step(text))

    def provide(self, commands: Iterable[Command]) -> None:
        """Defines the shell functions, such as `conda`, that these commands expect from the user's shell."""
        for command in commands:
            name = command.name
            if name in words.CONDAS | words.MODULES and name not in self._hooks and roles.activates(command):
                self._hooks.add(name)
                self.replay.add(Step(replay.keeping_devices(replay.hook(name)), reads=None))

    def set(self, name: str, variable: Variable) -> None:
        self.values.put(name, variable)
        if name in words.CARD_LISTS:
            self.cards = count_cards(variable.items[0][1]) if variable.items else None
        if name in words.DEVICE_VARIABLES:
            return
        if "x" in variable.attributes or name in self._exported or name in self.values.env:
            self._exported.add(name)
            self._summary = None
        if variable.recipe is None:
            self.replay.add(Step(variable.declaration(name), name))

    def go(self, folder: str, line: int) -> None:
        self._previous_folder, self.values.folder = self.values.folder, folder
        self._summary = None
        self.replay.add(Step(f"cd {quote(folder)} || {replay.failure(self._source.where(line))}", _FOLDER))

    def context(self, reads: Names, calls: Iterable[str] = ()) -> str:
        """A digest of all that set-up gives a job which reads these variables and calls these programs."""
        definitions = self._reached(calls)
        reads = reads.union(*map(variables_read, definitions.values()))
        named = self._named(reads)
        shared = self._summarize()[0] + self.file_steps
        return digest(repr((shared, named, sorted(definitions.items())))) if named or definitions else shared

    def values_of(self, reads: Names) -> str:
        shown = ((name, self.values.show(name)) for name, _ in self._named(reads))
        return " ".join(f"{name}={quote(value)}" for name, value in shown if not value.startswith("%"))

    def expand(self, command: str) -> str | None:
        """The command with the functions that it calls, and with the values that they all see."""
        bodies = self._reached(re.findall(r"[\w.:-]+", command)).values() if self._definitions else ()
        expanded = self._summarize()[1] + self.values.fill("\n".join([command, *bodies]))
        return None if expanded == command else expanded

    def _reached(self, calls: Iterable[str]) -> dict[str, str]:
        """The definitions of the functions among these programs, and of those that they call."""
        definitions, pending = {}, list(calls) if self._definitions else []
        while pending:
            if (name := pending.pop()) in self._definitions and name not in definitions:
                definitions[name] = self._definitions[name]
                pending += [
                    n for each in self.functions[name].commands for n in (each.name, *each.substituted)
                ]
        return definitions

    def _summarize(self) -> tuple[str, str]:
        """What every job sees, as a digest and as shell text."""
        if self._summary is None:
            values = self.values
            names = sorted(self._exported)
            moved = values.folder != values.start
            seen = (
                moved and values.folder,
                [(name, values.variables[name]) for name in names],
                [*self._effects],
            )
            cd = f"cd {quote(values.folder or '?')}; " if moved else ""
            exports = "".join(f"export {name}={values.show(name)}; " for name in names)
            text = cd + (exports if len(exports) < 500 else f"export %{digest(exports)}; ")
            self._summary = digest(repr(seen)) if any(seen) else "", text
        return self._summary

    def _assign(self, statement: Statement) -> bool:
        """Evaluates the statement now, if that gives the values that the jobs would get."""
        values, flow = self.values, statement.flow
        where, text = self._source.where(statement.line), self._source.cut(statement.start, statement.end)
        simple = re.fullmatch(rf"(export +)?({NAME})=(\S*|\"[^\"]*\"|'[^']*')", text)
        if (
            simple
            and values.get(simple[2]).is_scalar
            and (value := values.simple_value(simple[3])) is not None
        ):
            variable = values.scalar(simple[2], value)
            self.set(simple[2], variable._replace(attributes="x") if simple[1] else variable)
            return True
        programs = NONE.union(*(command.substituted for command in statement.commands))
        if programs and self.has_waited:
            return False
        programs |= {command.name for command in statement.commands} & (
            words.TOOLS | words.LOOKUPS
        ) - words.SELF_CONTAINED
        # A device list may build on the caller's, which no job will see.
        reads = flow.reads - words.DEVICE_VARIABLES if flow.writes <= words.DEVICE_VARIABLES else flow.reads
        reads |= {
            name for name in flow.writes - flow.overwrites if name in values.variables
        } - words.DEVICE_VARIABLES
        if not values.can_evaluate(text, reads, programs, globs="=(" in text or statement.has_loop):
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
            self.replay.add(Step(replay.failure(where)))
        for name, variable in variables.items():
            if name in flow.overwrites or variable != values.get(name):
                self.set(name, variable)
        return True

    def arguments(self, command: Command, line: int) -> list[str] | None:
        """The command's arguments, if they are known by now."""
        text = " ".join(command.arguments)
        if command.assignments or (command.substituted and self.has_waited):
            return None
        if not self.values.can_evaluate(text, variables_read(text), command.substituted, globs=True):
            return None
        return self.values.words(command.arguments, self._source.where(line))

    def _move(self, command: Command, line: int, strict: bool) -> bool:
        values = self.values
        if values.get("CDPATH").items or values.folder is None:
            return False
        folder: str | None
        match command.name, self.arguments(command, line):
            case "popd", [] if self._folders:
                folder = self._folders.pop()
            case "cd", ["-"]:
                folder = self._previous_folder
            case "cd", [] if not command.arguments:
                folder = values.env.get("HOME")
            case "cd" | "pushd", [target] if not target.startswith(("-", "+")):
                folder = os.path.normpath(os.path.join(values.folder, target))
            case _:
                return False
        if folder is None:
            return False
        if strict or values.sealed or os.path.isdir(folder) or values.folders_pending or values.files_pending:
            if command.name == "pushd":
                self._folders.append(values.folder)
            self.go(folder, line)
        return True

    def _make_folders(self, command: Command, line: int, strict: bool) -> bool:
        names = [
            name for name in self.arguments(command, line) or [] if name not in ("-p", "-pv", "--parents")
        ]
        if not names or self.values.folder is None or any(name.startswith("-") or not name for name in names):
            return False
        otherwise = replay.failure(self._source.where(line)) if strict else ":"
        for name in names:
            path = os.path.join(self.values.folder, name)
            self.values.folders_pending |= self.values.sealed or not os.path.isdir(path)
            self.replay.add(
                Step(f"[ -d {quote(path)} ] || mkdir -p {quote(path)} || {otherwise}", makes_folders=True)
            )
        return True

    def guards(self, commands: Iterable[Command], otherwise: str) -> list[Edit]:
        """Edits that end the shell when set-up fails, and let `mkdir` lose a race with another job."""
        edits: list[Edit] = []
        for command in filter(roles.sets_up, commands):
            if command.name == "mkdir" and "-p" not in command.arguments:
                edits.append((command.words[0].end, command.words[0].end, " -p"))
            can_fail = command.name in words.MOVING or command.name == "mkdir" or roles.activates(command)
            if can_fail and otherwise and not command.place.tested:
                # A file's status is that of its last line, and that often is a harmless test.
                lenient = (
                    command.name in words.SOURCING
                    and len(command.words) == 2
                    and "e" not in self.values.flags
                )
                excuse = f" || [ -r {command.arguments[0]} ]" if lenient else ""
                edits += [
                    (command.start, command.start, "{ "),
                    (command.end, command.end, f"{excuse} || {otherwise}; }}"),
                ]
        return edits

    def _replay_as_written(self, statement: Statement, strict: bool) -> None:
        values, flow = self.values, statement.flow
        commands = roles.commands_of([statement], self.functions)
        names = {command.name for command in commands if roles.sets_up(command)}
        edits = self.guards(
            statement.commands, replay.failure(self._source.where(statement.line)) if strict else ""
        )
        text = naming_the_file(self._source.cut(statement.start, statement.end, edits))
        # The status of `[ -d x ] && cd x` must not become that of the whole set-up, which `set -e` would see.
        text = f"{text}\n:" if strict else f"{{ {text}\n}} || :"
        values.folders_pending |= "mkdir" in names
        if names == {"mkdir"}:
            self.replay.add(Step(text, reads=None, makes_folders=True))
            return
        sourced = {
            each: self._read_sourced(each, statement.line) for each in commands if roles.activates(each)
        }
        written = self._source.cut(statement.start, statement.end)
        reads = flow.reads.union(*(variables_read(content or "") for content in sourced.values()))
        recipe = digest(repr((written, self._named(reads), values.folder != values.start and values.folder)))
        if sourced or flow.writes & words.DEVICE_VARIABLES:
            text = replay.keeping_devices(text)
        if names & words.MOVING:
            text = self._hand_over_folders() + text

        if sourced:
            switches = len(commands) == 1 and re.search(r"\bactivate\b", written)
            self.replay.add(Step(text, ACTIVATION + recipe if switches else recipe, None))
        elif names == {"="} and len(flow.writes) == 1 and flow.writes == flow.overwrites:
            runs_programs = any(command.substituted for command in commands)
            self.replay.add(Step(text, min(flow.writes), None if runs_programs else flow.reads))
        else:
            self.replay.add(Step(text, reads=None))
        if not names <= words.ASSIGNING:
            self._effects.pop(recipe, None)
            self._effects[recipe] = None
            self._summary = None

        for name in flow.writes:
            self._lose(name, recipe, exported="export" in names)
        for command in commands:
            self._follow_options(command, recipe)
        for command, content in sourced.items():
            if not (content and _the_command(statement) and self._take_constants(content, statement.line)):
                self._follow_activation(command, content, recipe)

    def _named(self, names: Names) -> list[tuple[str, Variable]]:
        variables = self.values.variables
        return [
            (name, variables[name]) for name in sorted(names - words.DEVICE_VARIABLES) if name in variables
        ]

    def _hand_over_folders(self) -> str:
        """Tells the job what `popd` and `cd -` would find: earlier moves were replayed as a single `cd`."""
        text = "".join(f"pushd -n {quote(folder)} >/dev/null; " for folder in self._folders)
        text += f"OLDPWD={quote(self._previous_folder)}; " if self._previous_folder else ""
        self.values.folder = self._previous_folder = None
        self._folders.clear()
        return text

    def _lose(self, name: str, recipe: str, exported: bool = False) -> None:
        exported = exported or "a" in self.values.flags or "x" in self.values.get(name).attributes
        self.set(name, Variable("x" if exported else "", recipe=recipe))

    def _follow_options(self, command: Command, recipe: str) -> None:
        arguments = command.arguments
        if command.name == "shopt":
            self.values.teach(
                " ".join(["shopt", *(word for word in arguments if re.fullmatch(r"-[su]|\w*glob\w*", word))])
            )
        elif command.name == "set":
            for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
                if word == "--" or (word is arguments[0] and word[0] not in "-+"):
                    self._lose(ARGUMENTS, recipe)
                    break
                if word[0] in "-+":
                    flags = {*word[1:], _LONG_FLAGS.get(following, "") if "o" in word else ""}
                    self.values.flags = (
                        self.values.flags | flags if word[0] == "-" else self.values.flags - flags
                    )

    def _read_sourced(self, command: Command, line: int) -> str | None:
        if (
            command.name not in words.SOURCING
            or self.values.sealed
            or command.substituted - words.TOOLS
            or self.values.folder is None
        ):
            return None
        arguments = self.arguments(command, line)
        return peek(os.path.join(self.values.folder, arguments[0])) if arguments else None

    def _take_constants(self, content: str, line: int) -> bool:
        """Evaluates a sourced file that holds only constants. Any other could do anything, so is not run."""
        values, assigned = self.values, _assigned(content)
        if values.files_pending or not _holds_only_constants(content):
            return False
        if not values.can_evaluate("", variables_read(content) - assigned, NONE, globs=False):
            return False
        for name, variable in values.run(content, assigned, self._source.where(line))[1].items():
            if variable != values.get(name):
                self.set(name, variable)
        return True

    def _follow_activation(self, command: Command, content: str | None, recipe: str) -> None:
        """Forgets the values that it may have changed."""
        values, assigned = self.values, _assigned(content or "")
        values.activated = True
        is_unseen = (
            content is None
            and command.name in words.SOURCING
            and "activate" not in "".join(command.arguments)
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
