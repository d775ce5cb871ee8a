"""An attempt that is under way, and what the readings have shown of it."""

import math
import time
from dataclasses import dataclass, field, replace

from gpuqueue.model.job import Active, Attempt, Job, Outcome, Usage
from gpuqueue.model.request import Share
from gpuqueue.model.resources import Resources
from gpuqueue.model.units import GIB
from gpuqueue.scheduling.attribution import Attribution
from gpuqueue.scheduling.snapshot import Card, Placement

# An out-of-memory error comes some time before the exit that reports it.
_COMPANY_SECONDS = 30.0
# Less than this may be a bare CUDA context, held while data loads, so it must stay level for longer.
_CONTEXT = GIB
_CONTEXT_PATIENCE = 10
_NOISE = 1.02


@dataclass(eq=False)
class Running:
    active: Active
    adopted: bool = False
    usage: Usage = field(init=False)  # as measured; the attempt has what is stored
    measured: dict[str, int] = field(default_factory=dict)
    handed_over: bool = False  # this daemon has sent its order
    listed: bool = False  # the driver has named a process of it
    had_neighbour: bool = False  # another job has been on one of its GPUs
    ended: bool = False
    watched: bool = True  # its end was seen as it happened
    outcome: Outcome | None = None  # None also if it ended without having run
    born: float = field(default_factory=time.monotonic)
    _busy_at: float = field(default_factory=time.monotonic)
    _company_at: float = -math.inf
    _level_since: float = math.inf
    _level: int = 0
    _levelled: bool = False

    def __post_init__(self) -> None:
        self.usage = self.attempt.usage

    @property
    def job(self) -> Job:
        return self.active.job

    @property
    def attempt(self) -> Attempt:
        return self.active.attempt

    @property
    def share(self) -> Share:
        return self.active.allocation.share

    def lower_share(self, share: Share) -> None:
        """Once `auto` has seen enough of the job, others may have the rest of its GPUs."""
        if share.size:
            allocation = self.active.allocation
            self.active.allocation = replace(
                allocation, share=share, charge=replace(allocation.charge, gpu_mem=share.size)
            )

    @property
    def gpus(self) -> tuple[str, ...]:
        return self.attempt.allocation.gpus

    @property
    def placement(self) -> Placement:
        job, seconds = self.job, self.active.seconds
        ends_at = seconds and self.attempt.started_at + seconds
        cores, stopping = self.attempt.allocation.cores, self.ended or self.attempt.stop is not None
        return Placement(
            job.id,
            job.batch,
            job.request,
            self.share,
            self.gpus,
            cores,
            ends_at,
            dict(self.measured),
            job.uid,
            stopping=stopping,
            gang=job.gang,
        )

    @property
    def idles(self) -> bool:
        """It is a reservation, and has been unused for as long as it may be."""
        return time.monotonic() - self._busy_at > (self.job.request.idle or math.inf)

    @property
    def had_company(self) -> bool:
        return time.monotonic() - self._company_at < _COMPANY_SECONDS

    def note_company(self) -> None:
        self._company_at = time.monotonic()

    def has_levelled(self, seconds: float) -> bool:
        """Its use has been level for that long, once. A later rise then shows in its peak."""
        patience = seconds * (_CONTEXT_PATIENCE if self._level < _CONTEXT else 1)
        self._levelled |= time.monotonic() - self._level_since >= patience
        return self._levelled

    def observe(self, card: Card, seen: Attribution) -> None:
        uuid, used = card.gpu.uuid, seen.measured.get(self.job.id)
        # Memory alone is no use: a forgotten notebook holds it for ever. Where the driver cannot say, it is.
        if uuid in self.gpus and card.gpu.utilization != 0 and (used or seen.unseen):
            self._busy_at = time.monotonic()
        if used is not None and uuid not in (*self.gpus, *self.usage.strayed):
            self.usage = replace(self.usage, strayed=(*self.usage.strayed, uuid))
        if used is None:
            self.measured.pop(uuid, None)
            # An adopted job's memory is in the baseline, and a neighbour's may linger above it.
            if (
                uuid in self.gpus
                and seen.inferred
                and not (self.listed or self.adopted or self.had_neighbour)
            ):
                self._raise_peak(seen.inferred)
            return
        if not self.listed and not self.adopted:
            self.usage, self._level = replace(self.usage, peak=Resources()), 0
        self.listed, self.measured[uuid] = True, used
        self._raise_peak(used)
        if uuid in self.gpus and not self.share.whole and used > card.charge(self.share) * _NOISE:
            self.usage = replace(self.usage, outgrew=True)

    def _raise_peak(self, used: int) -> None:
        self.usage = replace(self.usage, peak=Resources.largest([self.usage.peak, Resources(gpu_mem=used)]))
        if used > self._level * _NOISE:
            self._level, self._level_since = used, time.monotonic()
