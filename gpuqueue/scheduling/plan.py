"""Who starts now. Jobs go in turn, and room is kept for one that only the queue's own jobs hold up."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuqueue.model.states import Reason
from gpuqueue.model.units import plural
from gpuqueue.scheduling.filters import Obstacle, card_obstacle, host_obstacle
from gpuqueue.scheduling.placement import place
from gpuqueue.scheduling.snapshot import Candidate, Snapshot, Tenant

_MAX_CLAIMS = 4

# Of the reasons that a job's GPUs give, the first here is the one most likely to pass.
_TELLING = (
    Reason.PRIORITY,
    Reason.RESOURCES,
    Reason.OUTSIDER,
    Reason.PAUSED,
    Reason.UNAVAILABLE,
    Reason.UNSUITABLE,
)


@dataclass(frozen=True)
class Wait:
    obstacle: Obstacle
    cards: Mapping[str, Obstacle | None] = field(default_factory=dict)  # by UUID; None where it has room


@dataclass(frozen=True)
class Plan:
    starts: list[Tenant]
    waits: dict[int, Wait]


@dataclass(frozen=True)
class _Claim:
    """Room kept for a waiting job: the machine as it will be once that job has started."""

    tenant: Tenant
    future: Snapshot
    at: float | None  # when that will be, if known

    def binds(self, job: Candidate, now: float) -> bool:
        return self.at is None or job.seconds is None or now + job.seconds > self.at


def plan(snapshot: Snapshot, queue: Iterable[Candidate]) -> Plan:
    result = Plan([], {})
    claims: list[_Claim] = []
    # Room only shrinks within a pass, so what held up one job holds up every job like it.
    known: dict[object, Wait] = {}
    for job in queue:
        kind = (job.request, job.share, job.seconds, job.max_workers and job.batch)
        if kind in known:
            result.waits[job.job] = known[kind]
            continue
        binding = [claim for claim in claims if claim.binds(job, snapshot.now)]
        verdict = _fit(job, snapshot, binding)
        if isinstance(verdict, Tenant):
            result.starts.append(verdict)
            snapshot = snapshot.adding(verdict)
            claims = [replace(c, future=c.future.adding(verdict)) if c in binding else c for c in claims]
            continue
        result.waits[job.job] = known[kind] = verdict
        may_claim = verdict.obstacle.reason is not Reason.MAX_WORKERS and len(claims) < _MAX_CLAIMS
        if may_claim and (claim := _claim(job, snapshot, claims)):
            claims.append(claim)
    return result


def _fit(job: Candidate, snapshot: Snapshot, claims: Sequence[_Claim]) -> Tenant | Wait:
    """A place that is free now and takes nothing that a claim needs, or else why there is none."""

    def kept(claim: _Claim) -> Obstacle:
        return Obstacle(Reason.PRIORITY, f"kept for job {claim.tenant.job}, which is ahead in the queue")

    cards: dict[str, Obstacle | None] = {}
    for card in snapshot.cards if job.request.gpus else ():
        spoiled = (
            kept(c) for c in claims if card.gpu.uuid in c.tenant.gpus and card_obstacle(job, card, c.future)
        )
        cards[card.gpu.uuid] = card_obstacle(job, card, snapshot) or next(spoiled, None)
    if obstacle := host_obstacle(job, snapshot):
        return Wait(obstacle, cards)
    for claim in claims:
        request = claim.tenant.request
        competes = (request.cores and job.request.cores) or (request.mem and job.request.mem)
        if competes and host_obstacle(replace(job, max_workers=None), claim.future):
            return Wait(Obstacle(Reason.PRIORITY, f"host cores or memory are {kept(claim).detail}"), cards)
    free = [card for card in snapshot.cards if cards.get(card.gpu.uuid, True) is None]
    if len(free) >= job.request.gpus:
        return place(job, free, snapshot)
    reasons = sorted((o.reason for o in cards.values() if o), key=_TELLING.index)
    missing = job.request.gpus - len(free)
    reason = reasons[missing - 1] if len(reasons) >= missing else Reason.UNAVAILABLE
    have = "none has" if not free else f"only {len(free)} " + ("has" if len(free) == 1 else "have")
    return Wait(Obstacle(reason, f"needs {plural(job.request.gpus, 'GPU')}, and {have} room for it"), cards)


def _claim(job: Candidate, snapshot: Snapshot, earlier: Sequence[_Claim]) -> _Claim | None:
    """The soonest place that ending jobs will leave. None if outsiders, faults or pauses are the cause."""
    claimed = {uuid for claim in earlier for uuid in claim.tenant.gpus}
    cards = tuple(replace(card, draining=False) for card in snapshot.cards if card.gpu.uuid not in claimed)
    future = replace(snapshot, cards=cards, tenants=())
    if isinstance(_fit(job, future, ()), Wait):
        return None
    leaving = sorted(snapshot.tenants, key=lambda t: math.inf if t.ends_at is None else t.ends_at)
    # Fewer tenants never make less room, so the fewest that must leave can be found by halving.
    low, high = 0, len(leaving)
    while low < high:
        middle = (low + high) // 2
        if isinstance(_fit(job, replace(future, tenants=tuple(leaving[middle:])), ()), Tenant):
            high = middle
        else:
            low = middle + 1
    future = replace(future, tenants=tuple(leaving[low:]))
    tenant = _fit(job, future, ())
    assert isinstance(tenant, Tenant)
    return _Claim(tenant, future.adding(tenant), leaving[low - 1].ends_at if low else snapshot.now)
