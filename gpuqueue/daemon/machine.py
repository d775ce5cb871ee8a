"""The live state that the loop and the API share, and the snapshot of it that the scheduler sees."""

import asyncio
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import psutil

from gpuqueue.daemon.config import Config
from gpuqueue.daemon.disk import Disk
from gpuqueue.daemon.errands import Errands
from gpuqueue.daemon.learning import Learning
from gpuqueue.daemon.monitor import Monitor
from gpuqueue.daemon.people import People
from gpuqueue.daemon.running import Running
from gpuqueue.daemon.slurm.cluster import Cluster
from gpuqueue.model.gpu import Gpu
from gpuqueue.model.instance import Instance
from gpuqueue.model.job import Job
from gpuqueue.model.request import Estimate
from gpuqueue.runners.local import LocalRunner
from gpuqueue.scheduling.fate import share_of
from gpuqueue.scheduling.filters import Obstacle, unsuitable
from gpuqueue.scheduling.snapshot import Candidate, Snapshot, Standing
from gpuqueue.store.database import Connection, Database
from gpuqueue.store.gpus import EVERYTHING
from gpuqueue.waiting import Broadcast

_BURST_SECONDS = 0.05
_LONGEST_PASS = 120.0
_CORES = tuple(sorted(os.sched_getaffinity(0)))
_MEMORY = psutil.virtual_memory().total


@dataclass
class Machine:
    instance: Instance
    config: Config
    db: Database
    disk: Disk
    runner: LocalRunner
    errands: Errands
    monitor: Monitor
    running: dict[int, Running]  # by job; only the loop adds and removes
    pauses: frozenset[str]
    past_gpus: list[Gpu]
    people: People
    learning: Learning = field(default_factory=Learning)
    cluster: Cluster = field(default_factory=Cluster)
    wake: asyncio.Event = field(default_factory=asyncio.Event)  # of the loop
    changed: Broadcast = field(default_factory=Broadcast)  # some job has changed state
    # From the loop's last pass, by lane: the stage that is open, and what held up its last job looked at.
    lanes: dict[int, Obstacle | None] = field(default_factory=dict)
    obstacles: dict[int, Obstacle] = field(default_factory=dict)  # by job
    stall: str | None = None  # why the loop can start nothing
    pass_began: float | None = None  # the loop is at work, and has been since then
    closing: bool = False
    started_at: float = field(default_factory=time.time)
    _gathering: bool = False

    @property
    def known_gpus(self) -> dict[str, Gpu]:
        """Every GPU ever seen, as last seen, by UUID."""
        return {gpu.uuid: gpu for gpu in [*self.past_gpus, *(card.gpu for card in self.monitor.cards)]}

    @property
    def paused(self) -> bool:
        return EVERYTHING in self.pauses

    @property
    def responsive(self) -> bool:
        return self.pass_began is None or time.monotonic() - self.pass_began < _LONGEST_PASS

    def announce(self) -> None:
        self.wake.set()
        self.changed.send()

    def announce_arrival(self) -> None:
        """While jobs wait already, one pass serves a burst of submissions."""
        if not self.monitor.jobs_wait:
            self.wake.set()
        elif not self._gathering:
            self._gathering = True
            asyncio.get_running_loop().call_later(_BURST_SECONDS, self._end_burst)
        self.changed.send()

    def _end_burst(self) -> None:
        self._gathering = False
        self.wake.set()

    def snapshot(self, users: Mapping[int, Standing] | None = None) -> Snapshot:
        return Snapshot(
            cards=tuple(replace(card, paused=card.gpu.uuid in self.pauses) for card in self.monitor.cards),
            cores=_CORES,
            memory=_MEMORY,
            tenants=tuple(run.tenant for run in self.running.values()),
            now=time.time(),
            paused=self.paused,
            max_learned_per_gpu=self.config.max_auto_per_gpu,
            users=users or {},
        )

    async def estimate(self, db: Connection, job: Job) -> Estimate | None:
        """None also if it is more than any GPU that the job may use has: then only trying will tell."""
        estimate = await self.learning.estimate(db, job) if job.request.learns else None
        sizes = (card.total for card in self.monitor.cards if not unsuitable(card.gpu, job.request))
        return estimate if estimate and any(estimate.peak <= size for size in sizes) else None

    async def candidate(self, db: Connection, job: Job) -> Candidate:
        share = share_of(job, await self.estimate(db, job))
        seconds, precedence = await self.learning.seconds(db, job), job.priority * job.overrides
        return Candidate(
            job.id,
            job.batch,
            job.request,
            share,
            job.max_workers,
            seconds,
            job.uid,
            precedence,
            gang=job.gang,
        )
