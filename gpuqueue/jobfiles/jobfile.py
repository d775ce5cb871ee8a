"""What every reader of a file gives."""

from dataclasses import dataclass, field

from gpuqueue.model.options import Options
from gpuqueue.model.submission import Entry, Setup


@dataclass(frozen=True)
class JobFile:
    entries: list[Entry]
    setups: list[Setup]
    notices: list[str]
    name: str  # the default name of the batch
    options: Options = field(default_factory=dict)  # of the batch; those that the caller gave win
