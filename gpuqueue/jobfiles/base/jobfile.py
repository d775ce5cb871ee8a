"""What every reader of a file gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gpuqueue.model.errors import InputError
from gpuqueue.model.options import Options
from gpuqueue.model.submission import Entry, Setup, after_the_previous

if TYPE_CHECKING:
    from gpuqueue.jobfiles.folders.record import Record
    from gpuqueue.jobfiles.folders.snapshot import Snapshot


@dataclass(frozen=True)
class JobFile:
    entries: list[Entry]
    setups: list[Setup]
    notices: list[str]
    name: str  # the default name of the batch
    options: Options = field(default_factory=dict)  # of the batch; those that the caller gave win
    # Folders that the jobs name, and which `Folders` is yet to make.
    record: "Record | None" = None
    snapshot: "Snapshot | None" = None

    def in_order(self, options: Options) -> "JobFile":
        """With `--order file`, each job waits for the one before it. A list works out its order itself."""
        if options.get("order", self.options.get("order")) != "file":
            return self
        if any(entry.extras and entry.extras.service for entry in self.entries):
            raise InputError("--order file: a service runs beside the jobs after it. Use `needs` instead.")
        return replace(
            self, entries=[after_the_previous(entry, index) for index, entry in enumerate(self.entries)]
        )


class SetUps:
    """The set-up steps of commands that were each read by themselves, as those of one batch."""

    def __init__(self) -> None:
        self.steps: list[Setup] = []

    def adopt(self, entry: Entry, steps: Sequence[Setup]) -> Entry:
        base = len(self.steps)
        self.steps += [
            Setup(step.text, None if step.parent is None else base + step.parent) for step in steps
        ]
        return entry if entry.setup is None else replace(entry, setup=base + entry.setup)
