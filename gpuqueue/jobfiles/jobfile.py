"""What every reader of a file gives."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpuqueue.model.options import Options
from gpuqueue.model.submission import Entry, Setup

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
