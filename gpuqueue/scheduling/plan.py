"""Who starts now. Jobs go in turn, and room is kept for one that only the queue's own jobs hold up."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuqueue.model.selection import name_jobs
from gpuqueue.model.states import Reason
from gpuqueue.scheduling import quotas
from gpuqueue.scheduling.fairness import Turns
from gpuqueue.scheduling.filters import Obstacle
from gpuqueue.scheduling.fitting import (
    Claim,
    Fitter,
    Wait,
    drained,
    fit,
    preempting_claim,
    soonest_claim,
)
from gpuqueue.scheduling.seating import running_clients, seats, to_keep
from gpuqueue.scheduling.snapshot import Candidate, Crew, Snapshot, Tenant

_MAX_CLAIMS = 4


@dataclass(frozen=True)
class Plan:
    starts: list[Tenant] = field(default_factory=list)
    waits: dict[int, Wait] = field(default_factory=dict)  # in the order of their turns
    preempts: list[int] = field(default_factory=list)  # running jobs that are to give way


def plan(snapshot: Snapshot, queue: Iterable[Candidate], crews: Iterable[Crew] = ()) -> Plan:
    """`queue` is in the order in which each user's own jobs go. `crews` has the gang of each job that has one."""
    queue = list(queue)
    walk = _Walk(quotas.with_borrowers(snapshot), queue, {crew.gang: crew for crew in crews})
    walk.resume_gangs()
    uncovered = walk.through(queue)
    walk.through(replace(job, borrows=True) for job in uncovered)
    return walk.result


class _Walk:
    def __init__(self, snapshot: Snapshot, queue: Sequence[Candidate], crews: Mapping[int, Crew]) -> None:
        self.result = Plan()
        self._snapshot, self._queue, self._crews = snapshot, queue, crews
        self._outlook = snapshot  # once those who are preempted have left, and their heirs have started
        self._claims: list[Claim] = []
        self._heirs: list[Claim] = []
        self._kept: dict[int, list[Tenant]] = {}  # the clients' seats of each gang that has begun
        self._decided: set[int] = set()
        self._over_quota: set[int] = set()  # users
        # Room only shrinks within a pass, so what held up one job holds up every job like it.
        self._known: dict[object, Wait] = {}

    def resume_gangs(self) -> None:
        """Nothing else has taken the room that was kept in the last pass, so it can be found again."""
        for gang in dict.fromkeys(tenant.gang for tenant in self._snapshot.tenants):
            if gang is not None and gang in self._crews:
                places = seats(self._crews[gang], drained(self._snapshot), partly=True)
                self._seat(gang, [] if isinstance(places, Wait) else places)

    def through(self, queue: Iterable[Candidate]) -> list[Candidate]:
        """Returns the preemptible jobs that no quota covers, which may have only what nobody else wants."""
        turns, uncovered = Turns(queue, self._snapshot), []
        for job in turns:
            may_borrow = job.request.preemptible and not job.borrows and job.gang is None
            if may_borrow and not quotas.is_limited(job.uid, self._snapshot):
                uncovered.append(job)
                continue
            count, wait = len(self.result.starts), None if job.job in self._decided else self._decide(job)
            for tenant in self.result.starts[count:]:
                turns.charge(tenant)
            if wait and may_borrow and wait.obstacle.reason is Reason.QUOTA:
                uncovered.append(job)
            elif wait:
                self.result.waits[job.job] = wait
        return uncovered

    def _decide(self, job: Candidate) -> Wait | None:
        kind = (
            job.uid,
            job.borrows,
            job.gang,
            job.request,
            job.share,
            job.seconds,
            job.max_workers and job.batch,
        )
        if kind in self._known:
            return self._known[kind]
        crew = self._crews.get(job.gang) if job.gang is not None and job.gang not in self._kept else None
        own = self._kept.get(job.gang, []) if job.gang is not None else []

        def fitter(snapshot: Snapshot, claims: Sequence[Claim]) -> list[Tenant] | Wait:
            if crew:
                return seats(crew, snapshot, claims)
            verdict = fit(job, snapshot.without(own), claims)
            return verdict if isinstance(verdict, Wait) else [verdict]

        binding = [claim for claim in self._claims if crew or self._binds(claim, job)]
        verdict = fitter(self._snapshot, [*binding, *self._heirs])
        if not isinstance(verdict, Wait):
            if crew:
                self._seat(crew.gang, verdict)
                return None if job.job in self._decided else self._decide(job)
            self._start(verdict[0], binding)
            return None
        reason, seated = verdict.obstacle.reason, job.gang in self._kept  # then it keeps no more
        if reason is Reason.QUOTA:
            # The GPUs are free for others meanwhile; but smaller jobs must not keep the quota full for ever.
            if not (seated or job.request.preemptible or job.uid in self._over_quota):
                self._over_quota.add(job.uid)
                if claim := soonest_claim(job.job, fitter, self._snapshot, ()):
                    self._claims.append(replace(claim, tenants=()))
        elif not (seated or job.borrows or reason is Reason.MAX_WORKERS):
            if obstacle := self._preempt_for(job, fitter, binding):
                verdict = replace(verdict, obstacle=obstacle)
                if not crew:  # the next job like it needs other room
                    return verdict
            elif sum(bool(claim.tenants) for claim in self._claims) < _MAX_CLAIMS:
                claim = soonest_claim(job.job, fitter, self._snapshot, [*self._claims, *self._heirs])
                self._claims += filter(None, [claim])
        self._known[kind] = verdict
        return verdict

    def _binds(self, claim: Claim, job: Candidate) -> bool:
        """One that waits for a gang's service to end gains nothing by slowing that gang's clients."""
        leaving = self._snapshot.without(claim.future.tenants).tenants if job.gang else ()
        awaited = any(tenant.gang == job.gang and tenant.request.service for tenant in leaving)
        return claim.binds(job, self._snapshot.now) and not awaited

    def _seat(self, gang: int, places: list[Tenant]) -> None:
        """Starts its services that are due, and a client if it has none running; and keeps the other places."""
        due = {job.job: job for job in self._queue if job.gang == gang}
        draining = {card.gpu.uuid for card in self._snapshot.cards if card.draining}
        for seat in (seat for seat in places if seat.request.service):
            if seat.job in due and not draining.intersection(seat.gpus):
                self._start(replace(seat, batch=due[seat.job].batch), self._claims)
                continue
            self._take(seat, self._claims)
            if seat.job in due:
                self._decided.add(seat.job)
                self.result.waits[seat.job] = Wait(Obstacle(Reason.RESOURCES, "its GPU is about to be free"))
        for job in () if running_clients(gang, self._snapshot) else due.values():
            if not job.request.service and isinstance(verdict := fit(job, self._snapshot), Tenant):
                self._start(verdict, self._claims)
                break
        clients = [seat for seat in places if not seat.request.service]
        self._kept[gang] = to_keep(clients, running_clients(gang, self._snapshot), self._snapshot)
        for seat in self._kept[gang]:
            self._take(seat, self._claims)

    def _start(self, tenant: Tenant, binding: Sequence[Claim]) -> None:
        self.result.starts.append(tenant)
        self._decided.add(tenant.job)
        self._take(tenant, binding)

    def _take(self, tenant: Tenant, binding: Sequence[Claim]) -> None:
        self._snapshot, self._outlook = self._snapshot.adding(tenant), self._outlook.adding(tenant)
        self._claims = [
            replace(c, future=c.future.adding(tenant)) if c in binding else c for c in self._claims
        ]
        self._heirs = [replace(heir, future=self._outlook) for heir in self._heirs]

    def _preempt_for(self, job: Candidate, fitter: Fitter, binding: list[Claim]) -> Obstacle | None:
        before = self._outlook.tenants
        claim = (
            preempting_claim(job.job, fitter, self._outlook, binding)
            if any(t.borrows for t in before)
            else None
        )
        if claim is None:
            return None
        leaving = self._outlook.without(claim.future.tenants).tenants
        self.result.preempts.extend(tenant.job for tenant in leaving if not tenant.stopping)
        self._outlook = claim.future
        self._heirs = [replace(heir, future=self._outlook) for heir in [*self._heirs, claim]]
        who = name_jobs(tenant.job for tenant in leaving) if leaving else "an ended job"
        return Obstacle(
            Reason.RESOURCES, f"it starts when the room of {who} is free, which is being given up"
        )
