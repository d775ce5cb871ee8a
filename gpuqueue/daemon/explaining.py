"""Why a job is not running. It asks the scheduler itself, so it cannot disagree with what happens."""

import time
from dataclasses import dataclass, field, replace
from itertools import takewhile

from gpuqueue.daemon.accounting import standings
from gpuqueue.daemon.dispatch.due import due_jobs
from gpuqueue.daemon.machine import Machine
from gpuqueue.model.caller import Caller
from gpuqueue.model.job import Job
from gpuqueue.model.request import Estimate
from gpuqueue.model.selection import name_jobs
from gpuqueue.model.states import Reason, State
from gpuqueue.model.units import format_duration
from gpuqueue.scheduling.dependencies import rule
from gpuqueue.scheduling.filters import Obstacle
from gpuqueue.scheduling.plan import plan
from gpuqueue.scheduling.snapshot import Candidate, Card
from gpuqueue.store import gates, queue

_BETWEEN_STAGES = "a `wait`, or a step that changes files, separates them"


@dataclass(frozen=True)
class Explanation:
    reason: Reason | None
    detail: str
    ahead: int | None = None
    cards: list[tuple[Card, Obstacle | None]] = field(default_factory=list)
    estimate: Estimate | None = None
    users_ahead: list[str] = field(default_factory=list)
    advice: str | None = None


def last_obstacle(machine: Machine, job: Job) -> Obstacle | None:
    """What held up this queued job, or the jobs like it, in the loop's last pass."""
    if job.not_before:
        wait = format_duration(job.not_before - time.time())
        if job.reason is Reason.BACKOFF:
            return Obstacle(Reason.BACKOFF, f"its last attempt failed, and it runs again in {wait}")
        return Obstacle(Reason.BEGIN, f"its --begin is in {wait}")
    if machine.stall:
        return Obstacle(Reason.STALLED, machine.stall)
    if job.blocked:
        return Obstacle(Reason.DEPENDENCY, "it waits for other jobs")
    if job.request.slurm:
        return machine.cluster.obstacle(job, paused=machine.paused)
    return machine.obstacles.get(job.id, machine.lanes.get(job.lane))


async def explain(machine: Machine, caller: Caller, job: Job) -> Explanation:
    explanation = await _explain(machine, caller, job if job.state is State.QUEUED else job.seen_by(caller))
    return explanation if caller.oversees(job.uid) else replace(explanation, estimate=None)


async def _explain(machine: Machine, caller: Caller, job: Job) -> Explanation:
    db = machine.db.reader
    granted = job.attempt.grant.estimate if job.attempt else None
    if job.state is State.HELD:
        cause = f"{job.detail}; " if job.detail else ""
        return Explanation(job.reason, f"{cause}`gpuqueue release {job.id}` lets it run")
    if job.state is State.RUNNING:
        detail = "nothing holds it up"
        if job.task and job.attempt:
            detail = f"Slurm job {job.task.slurm_id} is {job.task.state} on {job.attempt.grant.hosts}"
            detail += f", as last heard. {trouble}" if (trouble := machine.cluster.trouble) else ""
        return Explanation(None, detail, estimate=granted)
    if job.state is not State.QUEUED:
        again = "" if job.state is State.SUCCEEDED else f"; `gpuqueue retry {job.id}` runs it again"
        return Explanation(job.reason, (job.detail or "it has ended") + again, estimate=granted)
    estimate = await machine.estimate(db, job)
    if (job.not_before or machine.stall) and (obstacle := last_obstacle(machine, job)):
        return Explanation(obstacle.reason, obstacle.detail, estimate=estimate)
    at_slurm = machine.cluster.obstacle(job, paused=machine.paused)
    theirs = f"; {at_slurm.detail}" if job.task else ""
    if job.gate and (ruling := rule(await gates.prospects(db, job.gate))).detail:
        # The evidence quotes from commands.
        needs = await gates.needs(db, job.gate) if caller.oversees(job.uid) and ruling.awaited else []
        evidence = next((f": {n.evidence}" for n in needs if n.evidence and ruling.awaited in n.span), "")
        return Explanation(Reason.DEPENDENCY, ruling.detail + evidence + theirs, estimate=estimate)
    if job.gate and ruling.staged:
        earlier = await gates.unfinished_stages(db, job.gate)
        detail = f"it comes after {name_jobs(earlier)} in its list, which must end first: {_BETWEEN_STAGES}"
        return Explanation(Reason.DEPENDENCY, detail + theirs, estimate=estimate)
    if job.request.slurm:
        return Explanation(at_slurm.reason, at_slurm.detail)

    await machine.monitor.refresh(patience=1.0)
    due, crews = await due_jobs(machine, db)
    heads = {other.id: other for other in due} | {job.id: job}
    in_order = sorted(heads.values(), key=lambda each: each.order)
    candidates = [await machine.candidate(db, each) for each in in_order]
    count = await queue.count_ahead(db, job)
    snapshot = machine.snapshot(await standings(machine, db, (each.uid for each in in_order)))
    waits = plan(snapshot, [each for each in candidates if each.job not in machine.running], crews).waits
    if (wait := waits.get(job.id)) is None:
        return Explanation(None, "there is room for it, and it is about to start", count, estimate=estimate)
    cards = [(card, wait.cards[card.gpu.uuid]) for card in snapshot.cards if wait.cards]
    rivals = [n for n in takewhile(job.id.__ne__, waits) if waits[n].obstacle.reason is not Reason.QUOTA]
    users = dict.fromkeys(heads[n].user for n in rivals if heads[n].uid != job.uid)
    advice = _advice(next(each for each in candidates if each.job == job.id), wait.obstacle.reason)
    return Explanation(
        wait.obstacle.reason, wait.obstacle.detail, count, cards, estimate, list(users), advice
    )


def _advice(job: Candidate, reason: Reason) -> str | None:
    if reason is Reason.QUOTA:
        return f"`gpuqueue edit {job.job} --preemptible` lets it use idle GPUs beyond the quota."
    # One that ran out of memory beside outsiders waits for a GPU without any, whatever its ratio.
    if reason is Reason.OUTSIDER and not job.share.vacant:
        return (
            f"It starts when they leave; `gpuqueue edit {job.job}` can change --max-used-ratio or --gpu-mem."
        )
    return None
