"""Jobs and their attempts, as stored. Moments are seconds since the epoch."""

from dataclasses import dataclass

from gpuqueue.model.request import Estimate, Request, Share
from gpuqueue.model.states import Reason, State


@dataclass(frozen=True)
class Grant:
    """What one attempt was given."""

    gpus: tuple[str, ...]  # UUIDs
    share: Share
    charge: int | None  # what the share came to when it was chosen
    cores: tuple[int, ...]  # those that it is pinned to
    port: int
    estimate: Estimate | None


@dataclass(frozen=True)
class Usage:
    """What one attempt was seen to use."""

    peak: int | None = None  # on its fullest GPU
    outgrew: bool = False
    strayed: tuple[str, ...] = ()  # UUIDs of GPUs that it used without being given them


@dataclass(frozen=True)
class Outcome:
    reason: Reason
    at: float
    exit_code: int | None = None
    detail: str | None = None
    last_line: str = ""

    @property
    def succeeded(self) -> bool:
        return self.reason is Reason.EXIT and self.exit_code == 0


@dataclass(frozen=True)
class Attempt:
    id: int
    job: int
    number: int
    grant: Grant
    boot_id: str
    tag: int  # marks every process of it; see runners/tree.py
    started_at: float
    usage: Usage = Usage()
    stop: Reason | None = None  # it is to be ended, for this reason
    outcome: Outcome | None = None


@dataclass(frozen=True)
class Job:
    id: int
    batch: int
    lane: int  # jobs of one lane ask for the same, so a few of them stand for all
    name: str
    uid: int
    user: str
    command: str
    expanded: str  # what likeness is judged by; may hold secrets, so never shown
    line: int | None
    cwd: str
    request: Request
    max_workers: int | None
    priority: int
    turn: int  # how many like commands come before it in an `auto` batch
    stage: int
    needs_success: bool
    state: State
    reason: Reason | None
    detail: str | None
    not_before: float | None
    failures: int  # since it was added or last retried by hand
    reruns: int  # after running out of memory in company
    room: int | None  # what was too little the last time; None if a whole GPU was
    submitted_at: float
    finished_at: float | None
    attempt: Attempt | None  # the newest

    @property
    def order(self) -> tuple[int, int, int, int]:
        return (-self.priority, self.batch, self.turn, self.id)


@dataclass(frozen=True)
class Fate:
    """Where a job goes when an attempt has ended."""

    state: State
    reason: Reason | None
    detail: str | None
    failures: int
    reruns: int
    room: int | None
    not_before: float | None = None


@dataclass(frozen=True)
class Launch:
    """What it takes to run a job, beyond the job itself."""

    setup: str
    env: dict[str, str]
    umask: int
    ulimits: dict[str, int]
