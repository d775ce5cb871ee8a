"""What past runs of a command used."""

from dataclasses import dataclass

Arguments = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Signature:
    """A command without the parts that do not change its memory. Like commands have equal ones."""

    program: str
    arguments: Arguments  # (name, value), sorted


@dataclass(frozen=True)
class UsageRecord:
    arguments: Arguments
    job: int
    peak: int | None
    seconds: float | None = None  # only of a run that succeeded
    running: bool = False  # its use has been level for a while, but it has not ended

    @property
    def partial(self) -> bool:
        """The run failed, so the command needs at least this much, and perhaps more."""
        return self.seconds is None and not self.running
