"""Room for a whole gang: a seat for each service, and beside them all, for any one of its clients."""

from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.model.resources import Resources
from gpuqueue.scheduling.filters import Obstacle, unsuitable
from gpuqueue.scheduling.fitting import Claim, Wait, drained, fit
from gpuqueue.scheduling.snapshot import Candidate, Card, Crew, Snapshot, Tenant


def running_clients(gang: int, snapshot: Snapshot) -> list[Tenant]:
    return [tenant for tenant in snapshot.tenants if tenant.gang == gang and not tenant.request.service]


def seats(
    crew: Crew, snapshot: Snapshot, claims: Sequence[Claim] = (), *, partly: bool = False
) -> list[Tenant] | Wait:
    """Those of the clients may overlap. With `partly`, as many as there are if not all."""
    verdict = _seats(crew, snapshot, claims, None)
    if isinstance(verdict, Wait):  # spreading them may have left no GPU for the last
        verdict = _seats(crew, snapshot, claims, "binpack")
    if partly and isinstance(verdict, Wait):
        return _seats(crew, snapshot, claims, None, partly=True)
    return verdict


def _seats(
    crew: Crew, snapshot: Snapshot, claims: Sequence[Claim], policy: str | None, *, partly: bool = False
) -> list[Tenant] | Wait:
    def choosiness(job: Candidate) -> tuple[int, ...]:
        choices = sum(not unsuitable(card.gpu, job.request) for card in snapshot.cards)
        return (choices - job.request.gpus, not job.share.whole, -(job.share.size or 0))

    own, found = running_clients(crew.gang, snapshot), list[Tenant]()
    for job in [*sorted(crew.services, key=choosiness), *crew.clients]:
        request = replace(job.request, placement=policy or job.request.placement)
        asking = replace(job, max_workers=None, request=request)
        if job.request.service:
            verdict = fit(asking, snapshot, claims)
        else:
            verdict = _follow_on(
                asking, drained(snapshot.without(own)), [*own, *found[len(crew.services) :]], claims
            )
        if isinstance(verdict, Tenant):
            # It is of no batch until it starts, or it would count toward --max-workers.
            found.append(seat := replace(verdict, request=job.request, batch=0))
            if job.request.service:
                snapshot = snapshot.adding(seat)
                claims = [replace(claim, future=claim.future.adding(seat)) for claim in claims]
        elif not partly:
            detail = (
                f"services and their clients start together, and for job {job.job}: {verdict.obstacle.detail}"
            )
            return Wait(Obstacle(verdict.obstacle.reason, detail))
    return found


def _follow_on(
    job: Candidate, snapshot: Snapshot, others: Sequence[Tenant], claims: Sequence[Claim]
) -> Tenant | Wait:
    """If it can, on the GPUs of the gang's other clients, so that no more are kept."""
    theirs = {uuid for other in others for uuid in other.gpus}
    verdict = fit(
        job, replace(snapshot, cards=tuple(c for c in snapshot.cards if c.gpu.uuid in theirs)), claims
    )
    return verdict if isinstance(verdict, Tenant) else fit(job, snapshot, claims)


def to_keep(clients: Sequence[Tenant], own: Sequence[Tenant], snapshot: Snapshot) -> list[Tenant]:
    """What of the clients' seats must be kept from others. One client has to fit, and the running ones make way."""

    def size(tenant: Tenant, card: Card) -> int:
        return card.charge(tenant.share) if card.gpu.uuid in tenant.gpus else 0

    kept: list[Tenant] = []
    for seat in sorted(clients, key=lambda seat: -sum(size(seat, card) for card in snapshot.cards)):
        if any(
            size(seat, card) > max([0, *(size(t, card) for t in (*own, *kept))]) for card in snapshot.cards
        ):
            kept.append(replace(seat, request=replace(seat.request, cpus=None, mem=None), cores=()))
    largest = Resources.largest(client.request.resources for client in clients)
    missing = largest - Resources.total(client.request.resources for client in own)
    if missing.cpus or missing.mem:
        seat = kept.pop() if kept else replace(clients[0], gpus=(), cores=())
        kept.append(replace(seat, request=replace(seat.request, cpus=missing.cpus, mem=missing.mem)))
    return kept


def fits_an_empty_machine(crew: Crew, snapshot: Snapshot) -> bool:
    cards = tuple(Card(replace(card.gpu, fault=None), headroom=card.headroom) for card in snapshot.cards)
    return not isinstance(seats(crew, replace(snapshot, cards=cards, tenants=(), paused=False)), Wait)
