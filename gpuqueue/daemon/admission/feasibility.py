"""Whether this machine, and a user's quotas, can ever meet a request; and how much a user may have waiting."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.people import People
from gpuqueue.model.errors import InputError
from gpuqueue.model.options import Options
from gpuqueue.model.request import Request
from gpuqueue.runners.slurm.directives import for_slurm, for_this_machine
from gpuqueue.scheduling.filters import impossible
from gpuqueue.scheduling.quotas import never_within
from gpuqueue.scheduling.snapshot import Candidate, Card, Snapshot, Standing
from gpuqueue.store import census, queue
from gpuqueue.store.database import Connection

MOST_LANES = 2000  # of one user of the machine's queue: every pass of the loop costs a little for each
_OF_GPU_JOBS = ("gpu_mem", "per_gpu", "gpu_cores", "max_used_ratio", "gpu_pool", "gpu_type", "placement")


def find_gpus(names: Sequence[str], cards: Sequence[Card]) -> list[str]:
    """The UUIDs of the GPUs with these indices or UUIDs."""
    known = {name: card.gpu.uuid for card in cards for name in (str(card.gpu.index), card.gpu.uuid.lower())}
    for name in names:
        if name.lower() not in known:
            have = ", ".join(str(card.gpu.index) for card in cards) or "none"
            raise InputError(f"there is no GPU {name}; this machine has {have}. `gpuqueue gpus` lists them.")
    return sorted({known[name.lower()] for name in names})


@dataclass(frozen=True)
class Feasibility:
    snapshot: Snapshot
    people: People
    shared: bool
    why_no_gpu: str
    _granted: dict[tuple[Request, int], Request] = field(default_factory=dict)

    @classmethod
    async def of(cls, machine: Machine, *, wants_gpus: bool) -> "Feasibility":
        monitor = machine.monitor
        if wants_gpus and not monitor.cards:
            await monitor.refresh(patience=machine.config.driver_timeout + 1)
        why_no_gpu = (monitor.fault or "none is configured").rstrip(".")
        return cls(machine.snapshot(), machine.people, machine.instance.shared, why_no_gpu)

    def as_seen_by(self, uid: int) -> Snapshot:
        return replace(self.snapshot, users={uid: Standing(self.people[uid].quotas)})

    def folder(self, path: str) -> str:
        if not os.path.isabs(path):
            raise InputError(f"cwd: {path} is not an absolute path. Give one that starts with /.")
        # The machine's daemon sees other folders than its users do, and must not tell them what it sees.
        if not self.shared and not os.path.isdir(path):
            raise InputError(
                f"{path} is not a folder that exists. Create it, or change --cwd or the file that names it."
            )
        return path

    def request(self, options: Options, uid: int) -> Request:
        if options.get("gpus") == 0:
            if "idle" in options:
                raise InputError("gpus: a reservation holds at least one GPU. Leave it out, or ask for more.")
            options = {name: value for name, value in options.items() if name not in _OF_GPU_JOBS}
        key = (Request.from_options(options), uid)
        # A matrix may have 100,000 sets of options that differ only in their names.
        if key not in self._granted:
            self._granted[key] = self._checked(*key)
        return self._granted[key]

    def _checked(self, request: Request, uid: int) -> Request:
        if request.slurm:
            return for_slurm(request)
        request = for_this_machine(request)
        if request.gpus and not self.snapshot.cards:
            others = ", --slurm on a cluster, or after `gpuqueue daemon stop` GPUQUEUE_GPUS=sim:4x24G to simulate some"
            raise InputError(
                f"no GPU was found: {self.why_no_gpu}. Use --gpus 0 for CPU jobs{others * (not self.shared)}."
            )
        if request.gpu_pool:
            request = replace(request, gpu_pool=tuple(find_gpus(request.gpu_pool, self.snapshot.cards)))
        job = Candidate(0, 0, request, request.declared_share, uid=uid)
        if problem := impossible(request, self.snapshot) or never_within(job, self.as_seen_by(uid)):
            raise InputError(problem)
        return request

    async def check_backlog(self, db: Connection, uid: int, more: Sequence[Request] = ()) -> None:
        """Call it in the transaction that made the user's queue longer, or say what would be added to it."""
        limited = [quota for quota in self.people[uid].quotas if quota.queued is not None]
        waiting = await census.waiting_by_user(db) if limited else {}
        for quota in limited:
            count = len(more) + sum(n for other, n in waiting.items() if quota in self.people[other].quotas)
            if count > (quota.queued or 0):
                raise InputError(
                    f"{quota.quote('queued')}, and this would make {count:,} waiting jobs. "
                    "Add fewer, or wait until some have started."
                )
        await self.check_lanes(db, uid, more)

    async def check_lanes(self, db: Connection, uid: int, more: Sequence[Request] = ()) -> None:
        if self.shared and max(len(set(more)), await queue.count_lanes(db, uid)) > MOST_LANES:
            raise InputError(
                f"one user's waiting jobs may have {MOST_LANES:,} different sets of options, where each batch with "
                "services or --max-workers counts too. Give more of them the same, or wait until some have started."
            )
