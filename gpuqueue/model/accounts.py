"""What one attempt cost, and what many came to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bill:
    uid: int
    user: str
    batch: int
    name: str
    job: int
    gpus: float  # weighted by its share of each
    held: int | None  # GPU memory, in all
    used: int | None
    waited: float
    started_at: float
    finished_at: float


@dataclass(frozen=True)
class Total:
    """Of one batch, within a period."""

    user: str
    batch: int
    name: str
    jobs: int
    gpu_seconds: float
    waited: float
    held: float  # byte-seconds, of the attempts whose use was measured
    used: float
