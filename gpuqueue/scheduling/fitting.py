"""Where one job fits: now, once other jobs have ended, or once borrowers have been preempted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuqueue.model.states import Reason
from gpuqueue.model.units import plural
from gpuqueue.scheduling import quotas
from gpuqueue.scheduling.filters import Obstacle, card_obstacle, host_obstacle
from gpuqueue.scheduling.placement import place
from gpuqueue.scheduling.snapshot import Candidate, Snapshot, Tenant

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
class Claim:
    """Room kept for a waiting job: the machine as it will be once that job has started."""

    tenant: Tenant
    future: Snapshot
    at: float | None  # when that will be, if known

    def binds(self, job: Candidate, now: float) -> bool:
        return self.at is None or job.seconds is None or now + job.seconds > self.at


def fit(job: Candidate, snapshot: Snapshot, claims: Sequence[Claim] = ()) -> Tenant | Wait:
    """A place that is free now and takes nothing that a claim needs, or else why there is none."""

    def kept(claim: Claim) -> Obstacle:
        return Obstacle(Reason.PRIORITY, f"kept for job {claim.tenant.job}, which is ahead in the queue")

    cards: dict[str, Obstacle | None] = {}
    for card in snapshot.cards if job.request.gpus else ():
        spoiled = (
            kept(c) for c in claims if card.gpu.uuid in c.tenant.gpus and card_obstacle(job, card, c.future)
        )
        cards[card.gpu.uuid] = card_obstacle(job, card, snapshot) or next(spoiled, None)
    if why := quotas.too_long(job, snapshot) or (not job.borrows and quotas.least_excess(job, snapshot)):
        return Wait(Obstacle(Reason.QUOTA, why), cards)
    if obstacle := host_obstacle(job, snapshot):
        return Wait(obstacle, cards)
    for claim in claims:
        request = claim.tenant.request
        competes = (request.cores and job.request.cores) or (request.mem and job.request.mem)
        if competes and host_obstacle(replace(job, max_workers=None), claim.future):
            return Wait(Obstacle(Reason.PRIORITY, f"host cores or memory are {kept(claim).detail}"), cards)
    free = [card for card in snapshot.cards if cards.get(card.gpu.uuid, True) is None]
    if len(free) >= job.request.gpus:
        tenant = place(job, free, snapshot)
        if not job.borrows and quotas.excess(tenant, snapshot):
            tenant = place(job, quotas.cheapest(job, free, snapshot), snapshot)
            if why := quotas.excess(tenant, snapshot):
                return Wait(Obstacle(Reason.QUOTA, why), cards)
        return tenant
    reasons = sorted((o.reason for o in cards.values() if o), key=_TELLING.index)
    missing = job.request.gpus - len(free)
    reason = reasons[missing - 1] if len(reasons) >= missing else Reason.UNAVAILABLE
    have = "none has" if not free else f"only {len(free)} " + ("has" if len(free) == 1 else "have")
    return Wait(Obstacle(reason, f"needs {plural(job.request.gpus, 'GPU')}, and {have} room for it"), cards)


def drained(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, cards=tuple(replace(card, draining=False) for card in snapshot.cards))


def soonest_claim(job: Candidate, snapshot: Snapshot, earlier: Sequence[Claim]) -> Claim | None:
    """The soonest place that ending jobs will leave. None if outsiders, faults or pauses are the cause."""
    claimed = {uuid for claim in earlier for uuid in claim.tenant.gpus}
    cards = tuple(card for card in snapshot.cards if card.gpu.uuid not in claimed)
    future = drained(replace(snapshot, cards=cards, tenants=()))
    if isinstance(fit(job, future), Wait):
        return None

    def end_of(tenant: Tenant) -> float:
        return snapshot.now if tenant.borrows else math.inf if tenant.ends_at is None else tenant.ends_at

    leaving = sorted(snapshot.tenants, key=end_of)
    # Fewer tenants never make less room, so the fewest that must leave can be found by halving.
    low, high = 0, len(leaving)
    while low < high:
        middle = (low + high) // 2
        if isinstance(fit(job, replace(future, tenants=tuple(leaving[middle:]))), Tenant):
            high = middle
        else:
            low = middle + 1
    future = replace(future, tenants=tuple(leaving[low:]))
    tenant = fit(job, future)
    assert isinstance(tenant, Tenant)
    at = end_of(leaving[low - 1]) if low else snapshot.now
    return Claim(tenant, future.adding(tenant), None if at == math.inf else at)


def preempting_claim(job: Candidate, snapshot: Snapshot, earlier: Sequence[Claim]) -> Claim | None:
    """A place that borrowers can be made to leave. Its future lacks those that must, and no others."""
    future = drained(snapshot)

    def without(leaving: Sequence[Tenant]) -> Snapshot:
        gone = {tenant.job for tenant in leaving}
        return replace(future, tenants=tuple(t for t in future.tenants if t.job not in gone))

    # Each is spared if it can be: the oldest first, which has most to lose, and last those that are ending anyway.
    leaving = sorted((t for t in snapshot.tenants if t.borrows or t.stopping), key=lambda t: t.stopping)
    tenant = fit(job, without(leaving), earlier)
    if isinstance(tenant, Wait):
        return None
    for spared in list(leaving):
        rest = [other for other in leaving if other is not spared]
        if isinstance(verdict := fit(job, without(rest), earlier), Tenant):
            leaving, tenant = rest, verdict
    return Claim(tenant, without(leaving).adding(tenant), snapshot.now)
