"""Who starts now. Jobs go in turn, and room is kept for one that only the queue's own jobs hold up."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gpuqueue.model.selection import name_jobs
from gpuqueue.model.states import Reason
from gpuqueue.scheduling import quotas
from gpuqueue.scheduling.fairness import Turns
from gpuqueue.scheduling.filters import Obstacle
from gpuqueue.scheduling.fitting import Claim, Wait, fit, preempting_claim, soonest_claim
from gpuqueue.scheduling.snapshot import Candidate, Snapshot, Tenant

_MAX_CLAIMS = 4


@dataclass(frozen=True)
class Plan:
    starts: list[Tenant] = field(default_factory=list)
    waits: dict[int, Wait] = field(default_factory=dict)  # in the order of their turns
    preempts: list[int] = field(default_factory=list)  # running jobs that are to give way


def plan(snapshot: Snapshot, queue: Iterable[Candidate]) -> Plan:
    """`queue` is in the order in which each user's own jobs go."""
    walk = _Walk(quotas.with_borrowers(snapshot))
    uncovered = walk.through(queue)
    walk.through(replace(job, borrows=True) for job in uncovered)
    return walk.result


class _Walk:
    def __init__(self, snapshot: Snapshot) -> None:
        self.result = Plan()
        self._snapshot = snapshot
        self._outlook = snapshot  # once those who are preempted have left, and their heirs have started
        self._claims: list[Claim] = []
        self._heirs: list[Claim] = []
        # Room only shrinks within a pass, so what held up one job holds up every job like it.
        self._known: dict[object, Wait] = {}

    def through(self, queue: Iterable[Candidate]) -> list[Candidate]:
        """Returns the preemptible jobs that no quota covers, which may have only what nobody else wants."""
        turns, uncovered = Turns(queue, self._snapshot), []
        for job in turns:
            may_borrow = job.request.preemptible and not job.borrows
            verdict = (
                None if may_borrow and not quotas.is_limited(job.uid, self._snapshot) else self._decide(job)
            )
            if isinstance(verdict, Tenant):
                self.result.starts.append(verdict)
                turns.charge(verdict)
            elif verdict is None or (may_borrow and verdict.obstacle.reason is Reason.QUOTA):
                uncovered.append(job)
            else:
                self.result.waits[job.job] = verdict
        return uncovered

    def _decide(self, job: Candidate) -> Tenant | Wait:
        kind = (job.uid, job.borrows, job.request, job.share, job.seconds, job.max_workers and job.batch)
        if kind in self._known:
            return self._known[kind]
        binding = [claim for claim in self._claims if claim.binds(job, self._snapshot.now)]
        verdict = fit(job, self._snapshot, [*binding, *self._heirs])
        if isinstance(verdict, Tenant):
            self._snapshot, self._outlook = self._snapshot.adding(verdict), self._outlook.adding(verdict)
            self._claims = [
                replace(c, future=c.future.adding(verdict)) if c in binding else c for c in self._claims
            ]
            self._heirs = [replace(heir, future=self._outlook) for heir in self._heirs]
            return verdict
        if not job.borrows and verdict.obstacle.reason not in (Reason.MAX_WORKERS, Reason.QUOTA):
            if obstacle := self._preempt_for(job, binding):
                return replace(verdict, obstacle=obstacle)
            earlier = [*self._claims, *self._heirs]
            if len(self._claims) < _MAX_CLAIMS and (claim := soonest_claim(job, self._snapshot, earlier)):
                self._claims.append(claim)
        self._known[kind] = verdict
        return verdict

    def _preempt_for(self, job: Candidate, binding: list[Claim]) -> Obstacle | None:
        before = self._outlook.tenants
        claim = preempting_claim(job, self._outlook, binding) if any(t.borrows for t in before) else None
        if claim is None:
            return None
        leaving = [tenant for tenant in before if tenant not in claim.future.tenants]
        self.result.preempts.extend(tenant.job for tenant in leaving if not tenant.stopping)
        self._outlook = claim.future
        self._heirs = [replace(heir, future=self._outlook) for heir in [*self._heirs, claim]]
        who = name_jobs(tenant.job for tenant in leaving) if leaving else "an ended job"
        return Obstacle(
            Reason.RESOURCES, f"it starts when the room of {who} is free, which is being given up"
        )
