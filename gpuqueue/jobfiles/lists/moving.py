"""Follows a list's `cd`, `pushd`, `popd` and `mkdir`, where their folders are known by now."""

import os

from gpuqueue.jobfiles.base.source import Source
from gpuqueue.jobfiles.lists import replay, roles
from gpuqueue.jobfiles.lists.replay import Step
from gpuqueue.jobfiles.lists.surroundings import Surroundings
from gpuqueue.jobfiles.lists.syntax import Command, Statement
from gpuqueue.model.shell import quote


class Mover:
    """Its methods return False if the folder is not known, so that each job must replay the line as written."""

    def __init__(self, source: Source, here: Surroundings) -> None:
        self._source, self._here, self._values = source, here, here.values
        self._stack: list[str] = []  # of pushd

    def move(self, command: Command, statement: Statement, *, strict: bool) -> bool:
        values = self._values
        if values.folder is None or values.get("CDPATH").items:
            return False
        target = self._target(command, values.folder, statement.line)
        if target is None:
            return False
        may_be_made = values.sealed or values.folders_pending or values.files_may_change
        # After `cd none && train`, bash goes on where it was.
        if strict or may_be_made or os.path.isdir(target):
            if command.name == "pushd":
                self._stack.append(values.folder)
            self._here.go(target, statement.line, self._complaint(statement))
        return True

    def _target(self, command: Command, folder: str, line: int) -> str | None:
        match command.name, self._here.arguments(command, line):
            case "popd", [] if self._stack:
                return self._stack.pop()
            case "cd", ["-"]:
                return self._here.previous_folder
            case "cd", [] if not command.arguments:
                return self._values.env.get("HOME")
            case "cd" | "pushd", [target] if not target.startswith(("-", "+")):
                return os.path.normpath(os.path.join(folder, target))
        return None

    def _complaint(self, statement: Statement) -> str:
        """The messages of `cd x || { echo "no x"; exit 1; }`."""
        messages = filter(roles.is_chatter, statement.commands)
        return "; ".join(self._source.cut(command.start, command.end) for command in messages)

    def make_folders(self, command: Command, line: int, *, strict: bool) -> bool:
        values, arguments = self._values, self._here.arguments(command, line) or []
        names = [name for name in arguments if name not in ("-p", "-pv", "--parents")]
        if not names or values.folder is None or any(name.startswith("-") or not name for name in names):
            return False
        otherwise = replay.failure(self._source.where(line)) if strict else ":"
        for name in names:
            path = os.path.join(values.folder, name)
            if values.sealed or not os.path.isdir(path):
                values.folders_pending = True
            text = f"[ -d {quote(path)} ] || mkdir -p {quote(path)} || {otherwise}"
            self._here.replay.add(Step(text, makes_folders=True))
        return True

    def hand_over(self) -> str:
        """For a move that only the job can follow: shell text that tells it what `popd` and `cd -` would find."""
        text = "".join(f"pushd -n {quote(folder)} >/dev/null; " for folder in self._stack)
        if self._here.previous_folder:
            text += f"OLDPWD={quote(self._here.previous_folder)}; "
        self._values.folder = self._here.previous_folder = None
        self._stack.clear()
        return text
