"""Who starts now. Jobs go in turn, and room is kept for one that only the queue's own jobs hold up."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gpuqueue.model.selection import name_jobs
from gpuqueue.model.states import Reason
from gpuqueue.scheduling import quotas
from gpuqueue.scheduling.backfill import soonest_claim
from gpuqueue.scheduling.blocked import BlockedFamilies
from gpuqueue.scheduling.fairness import Turns
from gpuqueue.scheduling.filters import Obstacle
from gpuqueue.scheduling.fitting import Claim, Fitter, Wait, drained, fit
from gpuqueue.scheduling.preemption import preempting_claim
from gpuqueue.scheduling.seating import running_clients, seats, to_keep
from gpuqueue.scheduling.snapshot import Candidate, Crew, Snapshot, Tenant

_MAX_CLAIMS = 4


@dataclass(frozen=True)
class Plan:
    starts: list[Tenant] = field(default_factory=list)
    waits: dict[int, Wait] = field(default_factory=dict)  # in the order of their turns
    preempts: list[int] = field(default_factory=list)  # running jobs that are to give way


def plan(
    snapshot: Snapshot, queue: Iterable[Candidate], crews: Iterable[Crew] = (), *, explain: int | None = None
) -> Plan:
    """`queue` is in the order in which each user's own jobs go. `crews` has the gang of each job that has one.

    Far down a long queue, a job may be given the reason of a smaller one. The job `explain` always gets its own.
    """
    queue = list(queue)
    walk = _Pass(quotas.with_borrowers(snapshot), queue, {crew.gang: crew for crew in crews}, explain)
    walk.resume_gangs()
    uncovered = walk.through(queue)
    walk.through([replace(job, borrows=True) for job in uncovered])
    return walk.result


class _Pass:
    def __init__(
        self, snapshot: Snapshot, queue: Sequence[Candidate], crews: Mapping[int, Crew], explain: int | None
    ) -> None:
        self.result = Plan()
        self._snapshot, self._queue, self._crews, self._explain = snapshot, queue, crews, explain
        self._outlook = snapshot  # the machine as it will be after the planned preemptions
        self._claims: list[Claim] = []
        self._preemptions: list[Claim] = []
        self._kept: dict[
            int, list[Tenant]
        ] = {}  # for each gang that has begun, the room kept for its clients
        self._decided: set[int] = set()
        self._over_quota: set[int] = set()  # users
        # Room only shrinks within a pass, so what held up one job holds up its twins.
        self._twins: dict[object, Wait] = {}
        self._blocked = BlockedFamilies(())

    def resume_gangs(self) -> None:
        """Nothing else has taken the room that was kept in the last pass, so it can be found again."""
        for gang in dict.fromkeys(tenant.gang for tenant in self._snapshot.tenants):
            if gang is not None and gang in self._crews:
                places = seats(self._crews[gang], drained(self._snapshot), partly=True)
                self._seat(gang, [] if isinstance(places, Wait) else places)

    def through(self, queue: Sequence[Candidate]) -> list[Candidate]:
        """Returns the preemptible jobs that no quota covers, which may have only what nobody else wants."""
        turns, uncovered = Turns(queue, self._snapshot), []
        self._blocked = BlockedFamilies(queue)
        for job in turns:
            may_borrow = job.request.preemptible and not job.borrows and job.gang is None
            if may_borrow and not quotas.is_limited(job.uid, self._snapshot):
                uncovered.append(job)
                continue
            started_before = len(self.result.starts)
            wait = self._decide(job)
            for tenant in self.result.starts[started_before:]:
                turns.charge(tenant)
            if wait and may_borrow and wait.obstacle.reason is Reason.QUOTA:
                uncovered.append(job)
            elif wait:
                self.result.waits[job.job] = wait
        return uncovered

    def _decide(self, job: Candidate) -> Wait | None:
        """Starts the job, or says why it waits."""
        if job.job in self._decided:
            return None
        if job.gang is None or job.gang in self._kept or job.gang not in self._crews:
            return self._decide_job(job)
        return self._twins.get(_twin_key(job)) or self._decide_gang(job, self._crews[job.gang])

    def _decide_gang(self, job: Candidate, crew: Crew) -> Wait | None:
        """The first job of a gang asks for the room of them all."""
        fitter = partial(seats, crew)
        places = fitter(self._snapshot, [*self._claims, *self._preemptions])
        if not isinstance(places, Wait):
            self._seat(crew.gang, places)
            return self._decide(job)
        claim = self._find_room(job, fitter, self._claims, places)
        wait = self._twins[_twin_key(job)] = self._reserve(job, claim, places)
        return wait

    def _decide_job(self, job: Candidate) -> Wait | None:
        binding = self._binding(job)
        if job.job != self._explain and (wait := self._blocked.wait_of(job, binding)):
            return wait
        if wait := self._twins.get(_twin_key(job)):
            return wait
        verdict, claim = self._judge(job, binding)
        if not isinstance(verdict, Wait):
            self._start(verdict[0], binding)
            return None
        wait = self._reserve(job, claim, verdict)
        if not (claim and claim.preempts):  # otherwise its twin must preempt other jobs
            self._twins[_twin_key(job)] = wait
        if claim is None:
            self._note_blocked(job, binding, wait)
        return wait

    def _judge(self, job: Candidate, binding: list[Claim]) -> tuple[list[Tenant] | Wait, Claim | None]:
        """Its place, or why it waits and the room that it could reserve. This changes nothing."""
        kept_for_it = [] if job.gang is None else self._kept.get(job.gang, [])

        def fitter(snapshot: Snapshot, claims: Sequence[Claim]) -> list[Tenant] | Wait:
            verdict = fit(job, snapshot.without(kept_for_it) if kept_for_it else snapshot, claims)
            return verdict if isinstance(verdict, Wait) else [verdict]

        verdict = fitter(self._snapshot, [*binding, *self._preemptions])
        if isinstance(verdict, Wait) and job.gang not in self._kept:
            return verdict, self._find_room(job, fitter, binding, verdict)
        return verdict, None

    def _note_blocked(self, job: Candidate, binding: list[Claim], wait: Wait) -> None:
        if quotas.too_long(job, self._snapshot):  # which says nothing about the rest of its family
            return
        self._blocked.note(job, binding, wait)
        if smallest := self._blocked.smallest_of(job):
            # With this job's limit and these reservations, so that only its size differs.
            smallest = replace(smallest, request=replace(smallest.request, time=job.request.time))
            verdict, claim = self._judge(smallest, binding)
            if isinstance(verdict, Wait) and claim is None:
                self._blocked.note(smallest, binding, verdict)

    def _find_room(self, job: Candidate, fitter: Fitter, binding: list[Claim], wait: Wait) -> Claim | None:
        """The room that a waiting job can get by preempting, or else by waiting for other jobs to end."""
        if wait.obstacle.reason is Reason.QUOTA:
            if job.request.preemptible or job.uid in self._over_quota:
                return None
            # The GPUs are free for others meanwhile, but smaller jobs must not keep the quota full for ever.
            claim = soonest_claim(job.job, fitter, self._snapshot, ())
            return claim and replace(claim, tenants=())
        if job.borrows or wait.obstacle.reason is Reason.MAX_WORKERS:
            return None
        if claim := preempting_claim(job.job, fitter, self._outlook, binding):
            return claim
        if sum(bool(claim.tenants) for claim in self._claims) >= _MAX_CLAIMS:
            return None
        return soonest_claim(job.job, fitter, self._snapshot, [*self._claims, *self._preemptions])

    def _reserve(self, job: Candidate, claim: Claim | None, wait: Wait) -> Wait:
        """Keeps that room for the job, and returns why it waits now."""
        if (
            wait.obstacle.reason is Reason.QUOTA
            and not job.request.preemptible
            and job.gang not in self._kept
        ):
            self._over_quota.add(job.uid)
        if claim is None:
            return wait
        if not claim.preempts:
            self._claims.append(claim)
            return wait
        leaving = self._outlook.without(claim.future.tenants).tenants
        self.result.preempts.extend(tenant.job for tenant in leaving if not tenant.stopping)
        self._outlook = claim.future
        self._preemptions = [replace(each, future=self._outlook) for each in [*self._preemptions, claim]]
        who = name_jobs(tenant.job for tenant in leaving) if leaving else "an ended job"
        detail = f"it starts when the room of {who} is free, which is being given up"
        return replace(wait, obstacle=Obstacle(Reason.RESOURCES, detail))

    def _binding(self, job: Candidate) -> list[Claim]:
        """The reservations that the job must respect, since it may still run when they are due."""
        binding = [claim for claim in self._claims if claim.binds(job, self._snapshot.now)]
        if job.gang is None:
            return binding
        # A job that waits for a gang's service to end gains nothing by slowing that gang's clients.
        services = [t for t in self._snapshot.tenants if t.gang == job.gang and t.request.service]
        return [claim for claim in binding if all(service in claim.future.tenants for service in services)]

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
        if not running_clients(gang, self._snapshot):
            verdicts = (fit(job, self._snapshot) for job in due.values() if not job.request.service)
            if first := next((verdict for verdict in verdicts if isinstance(verdict, Tenant)), None):
                self._start(first, self._claims)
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
        self._preemptions = [replace(each, future=self._outlook) for each in self._preemptions]


def _twin_key(job: Candidate) -> object:
    return job.family, job.request, job.seconds
