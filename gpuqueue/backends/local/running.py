"""An attempt that is under way, and what the readings have shown of it. Moments are on the monotonic clock."""

import math
from dataclasses import dataclass, field, replace

from gpuqueue.backends.local.meter import NOISE, Meter
from gpuqueue.model.job import Active, Attempt, Job, Outcome
from gpuqueue.model.request import Share
from gpuqueue.model.units import GIB
from gpuqueue.model.usage import Estimate, Usage
from gpuqueue.scheduling.attribution import Attribution
from gpuqueue.scheduling.candidates import packing_of
from gpuqueue.scheduling.retry import share_of
from gpuqueue.scheduling.snapshot import Card, Packing, Placement

# An out-of-memory error comes some time before the exit that reports it.
_COMPANY_SECONDS = 30.0
_NEARLY_FULL = GIB  # free. A context and the libraries' handles need about that much


@dataclass(eq=False)
class Running:
    active: Active
    born: float  # when this daemon began to watch it
    adopted: bool = False
    meter: Meter = field(init=False)
    packing: Packing | None = field(init=False)
    measured: dict[str, int] = field(default_factory=dict)
    handed_over: bool = False  # this daemon has sent its order
    listed: bool = False  # the driver has named a process of it
    had_neighbour: bool = False  # another job has been on one of its GPUs
    ended: bool = False
    unrecorded: bool = False  # its end could not be stored
    watched: bool = True  # its end was seen as it happened
    outcome: Outcome | None = None  # None also if it ended without having run
    _room: int = 0  # that its GPU has for the queue
    _busy_at: float = field(init=False)
    _company_at: float = -math.inf
    _nearly_full_at: float = -math.inf

    def __post_init__(self) -> None:
        self.meter, self._busy_at = Meter(self.attempt.usage, self.born), self.born
        self.packing = packing_of(self.job, self.attempt.allocation.estimate)

    @property
    def job(self) -> Job:
        return self.active.job

    @property
    def attempt(self) -> Attempt:
        return self.active.attempt

    @property
    def usage(self) -> Usage:
        """As measured. The attempt has what is stored."""
        return self.meter.usage

    @property
    def share(self) -> Share:
        return self.active.allocation.share

    @property
    def gpus(self) -> tuple[str, ...]:
        return self.attempt.allocation.gpus

    @property
    def awaits_disk(self) -> bool:
        """Its processes are gone, but its last output or its end cannot be written."""
        return self.meter.has_exited or self.unrecorded

    @property
    def is_stopping(self) -> bool:
        return self.ended or self.awaits_disk or self.attempt.stop is not None

    @property
    def placement(self) -> Placement:
        job, seconds = self.job, self.active.seconds
        return Placement(
            job.id,
            job.batch,
            job.request,
            self.share,
            () if self.awaits_disk else self.gpus,
            cores=self.attempt.allocation.cores,
            ends_at=seconds and self.attempt.started_at + seconds,
            measured=dict(self.measured),
            uid=job.uid,
            stopping=self.is_stopping,
            gang=job.gang,
            packing=self.packing,
            used=self.usage.peak,
            has_progress=self.meter.has_progress,
            is_paced=self.meter.is_paced,
        )

    def expect(self, estimate: Estimate | None) -> None:
        """Follows what `auto` has learned since the job started. A job that is being measured keeps its GPUs."""
        if estimate is None or (self.share.whole and not self.usage.level):
            return
        self.packing, share = packing_of(self.job, estimate), share_of(self.job, estimate)
        if share.size and share != self.share:
            allocation, charged = self.active.allocation, min(share.size, self._room or share.size)
            self.active.allocation = replace(
                allocation, share=share, charge=replace(allocation.charge, gpu_mem=charged)
            )

    def idles(self, now: float) -> bool:
        """It is a reservation, and has been unused for as long as it may be."""
        return now - self._busy_at > (self.job.request.idle or math.inf)

    def had_company(self, now: float) -> bool:
        return now - self._company_at < _COMPANY_SECONDS

    def was_nearly_full(self, now: float) -> bool:
        """One of its GPUs was, of late."""
        return now - self._nearly_full_at < _COMPANY_SECONDS

    def note_company(self, now: float) -> None:
        self._company_at = now

    def observe(self, card: Card, seen: Attribution, now: float) -> None:
        uuid, used = card.gpu.uuid, seen.measured.get(self.job.id)
        if uuid in self.gpus:
            self._room = card.room
            if card.total - (card.gpu.memory_used or 0) < max(_NEARLY_FULL, card.total // 10):
                self._nearly_full_at = now
        # Memory alone is no use: a forgotten notebook holds it for ever. Where the driver cannot say, it is.
        if uuid in self.gpus and card.gpu.utilization != 0 and (used or seen.unseen):
            self._busy_at = now
        if used is not None and uuid not in (*self.gpus, *self.usage.strayed):
            self.meter.mark(strayed=(*self.usage.strayed, uuid))
        if used is None:
            self.measured.pop(uuid, None)
            # An adopted job's memory is in the baseline, and a neighbour's may linger above it.
            if (
                uuid in self.gpus
                and seen.inferred
                and not (self.listed or self.adopted or self.had_neighbour)
            ):
                self.meter.read_gpu_memory(seen.inferred, now)
            return
        if not self.listed and not self.adopted:
            self.meter.forget_gpu_memory()
        self.listed, self.measured[uuid] = True, used
        self.meter.read_gpu_memory(used, now)
        if uuid in self.gpus and not self.share.whole and used > card.charge(self.share) * NOISE:
            self.meter.mark(outgrew=True)
