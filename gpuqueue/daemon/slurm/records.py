"""Recording what the nodes have noted of each task, and taking back tasks that have not started."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import replace

from gpuqueue.daemon.dispatch.endings import hold_if_broken, log_end
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.slurm.cluster import AT_ONCE, SOON
from gpuqueue.model.accounts import Bill
from gpuqueue.model.job import Attempt, Fate, Grant, Job, Outcome, Usage
from gpuqueue.model.selection import Selection
from gpuqueue.model.slurm import Task
from gpuqueue.model.states import Reason, State
from gpuqueue.runners.logs import Log
from gpuqueue.runners.slurm.claims import Claims, Start
from gpuqueue.runners.slurm.states import Sighting, from_remarks, is_conclusive, outcome_of, without_a_start
from gpuqueue.scheduling.fate import fate_of
from gpuqueue.store import attempts, jobs, ledger, slurm
from gpuqueue.store.database import Connection

log = logging.getLogger(__name__)

_TAIL = 256 << 10
_NOT_ITS_OWN = (Reason.CANCELLED, Reason.INTERRUPTED, Reason.PREEMPTED)


def claims_of(machine: Machine, token: str) -> Claims:
    return Claims(machine.instance.jobs.resolve(), token)


async def catch_up(machine: Machine, db: Connection, number: int) -> Job:
    """Records whatever the job's claims show and the database does not. Returns the job as it then is."""
    while task := (job := await jobs.get(db, number)).task:
        claims = claims_of(machine, task.token)
        if job.state is not State.RUNNING:
            if start := claims.start(task.index, task.runs):
                await _begin(db, job, task, start)
                continue
            if not claims.is_withdrawn(task.index, task.runs):
                break
            await slurm.drop(db, [number])  # by its node, or by a change that was not committed
            machine.cluster.ask(SOON)
        elif claims.start(task.index, task.runs + 1):
            await finish(machine, db, job, Sighting("REQUEUED"))
        elif not (record := claims.end(task.index, task.runs)):
            break
        elif is_conclusive(record) and not job.extras.script:  # a script may have asked to be requeued
            await finish(machine, db, job, None)
        elif job.attempt and job.attempt.stop:
            await finish(machine, db, job, None if is_conclusive(record) else Sighting("CANCELLED"))
        else:
            machine.cluster.ask(SOON)
            break
    return job


async def _begin(db: Connection, job: Job, task: Task, start: Start) -> None:
    """Also for one that was held or ended a moment too late."""
    now = time.time()
    if job.state is not State.QUEUED:
        await jobs.move(db, [job.id], State.QUEUED, None, now)
    grant = Grant(port=start.port, slurm_id=task.slurm_id, hosts=start.nodes)
    await attempts.begin(db, job, grant, "", 0, min(max(start.at, job.submitted_at), now))
    await jobs.update(db, [job.id], not_before=None)
    await slurm.note(db, [replace(task, held=False, state="RUNNING", reason="None")])
    if job.state is State.CANCELLED:
        await attempts.order_stop(db, job.id, Reason.CANCELLED)
    log.info("job %d: Slurm job %s has started on %s", job.id, task.slurm_id, start.nodes)


async def finish(machine: Machine, db: Connection, job: Job, seen: Sighting | None) -> None:
    """Ends its running attempt. `seen` is what Slurm says of that, if anything."""
    assert job.task
    assert job.attempt
    task, attempt, now = job.task, job.attempt, time.time()
    claims = claims_of(machine, task.token)
    record = claims.end(task.index, task.runs)
    if not (seen or (record and is_conclusive(record))):
        seen = from_remarks(claims.remarks(task.index))
    output = Log.open(machine.runner.folder(job.id, attempt.number)).tail(_TAIL)
    outcome = outcome_of(record, seen, output, on_gpu=job.request.gpus > 0, now=now).of(job)
    outcome = replace(outcome, at=min(max(outcome.at, attempt.started_at), now))  # the node has its own clock
    again = bool(seen and seen.waits and not attempt.stop) or not claims.withdraw(task.index, task.runs + 1)
    fate = _fate(job, attempt, outcome, again=again)
    await attempts.finish(db, attempt.id, Usage(), outcome)
    await jobs.apply_fate(db, job.id, fate, outcome.at)
    gpus, waited = job.request.gpus * (job.request.nodes or 1), max(0.0, attempt.started_at - job.ready_at)
    whose = (job.uid, job.user, job.batch, job.batch_name, job.id)
    await ledger.add(db, Bill(*whose, gpus, None, None, waited, attempt.started_at, outcome.at))
    log_end(attempt, outcome, fate)
    if again:
        await slurm.note(db, [replace(task, runs=task.runs + 1, state="PENDING", reason="None")])
        return
    await slurm.drop(db, [job.id])
    if not outcome.succeeded or machine.cluster.full:
        machine.cluster.ask(SOON)
    if outcome.reason not in _NOT_ITS_OWN and (attempt.number == 1 or outcome.succeeded):
        await hold_if_broken(db, job, attempt.started_at, outcome)


def _fate(job: Job, attempt: Attempt, outcome: Outcome, *, again: bool) -> Fate:
    if again:
        return Fate(State.QUEUED, None, None, job.failures, job.reruns, job.room)
    if outcome.reason is Reason.CANCELLED:
        return Fate(State.CANCELLED, outcome.reason, None if attempt.stop else outcome.detail, 0, 0, None)
    # A job that did not agree to be preempted may not be fit to run twice. For it, that is a failure.
    unwilling = outcome.reason is Reason.PREEMPTED and not job.request.preemptible
    judged = replace(outcome, reason=Reason.INTERRUPTED) if unwilling else outcome
    fate = fate_of(job, attempt, judged, had_company=False, now=time.time())
    return replace(fate, reason=outcome.reason) if fate.state is State.FAILED else fate


async def conclude(machine: Machine, db: Connection, task: Task, seen: Sighting | None) -> None:
    """For a task that Slurm has ended or forgotten."""
    claims = claims_of(machine, task.token)
    if claims.is_withdrawn(task.index, task.runs):
        await slurm.drop(db, [task.job])
        return
    never_ran = claims.withdraw(task.index, task.runs)
    job = await jobs.get(db, task.job) if never_ran else await catch_up(machine, db, task.job)
    if not job.task:
        return
    if job.state is State.RUNNING:
        await finish(machine, db, job, seen)
        return
    await slurm.drop(db, [job.id])
    reason, detail = without_a_start(seen, machine.instance.jobs.resolve())
    if reason is Reason.CANCELLED and job.state in (State.QUEUED, State.HELD):
        await jobs.move(db, [job.id], State.CANCELLED, reason, time.time(), detail)
    elif job.state is State.QUEUED:
        await jobs.move(db, [job.id], State.FAILED, reason, time.time(), detail)


async def withdraw(machine: Machine, db: Connection, tasks: Iterable[Task], urgency: float = AT_ONCE) -> None:
    """Slurm will not start them after this, reachable or not. One that it has started is recorded as that.

    So are the tasks that may be waiting for them, and first, since Slurm would take this for their end.
    """
    if not (chosen := {task.job: task for task in tasks}):
        return
    chosen |= {task.job: task for task in await slurm.waiting_after(db, list(chosen))}
    claims = {token: claims_of(machine, token) for token in {task.token for task in chosen.values()}}

    def claim_all() -> set[int]:
        last_first = (chosen[job] for job in sorted(chosen, reverse=True))
        return {task.job for task in last_first if claims[task.token].withdraw(task.index, task.runs)}

    withdrawn = await asyncio.to_thread(claim_all)
    await slurm.drop(db, list(withdrawn))
    for job in sorted(chosen.keys() - withdrawn):
        await catch_up(machine, db, job)
    machine.cluster.ask(urgency)


async def recall(machine: Machine, db: Connection, selection: Selection) -> None:
    """Before somebody changes these jobs. Those that are still queued afterwards go to Slurm anew."""
    if machine.cluster.used.is_set():
        await withdraw(machine, db, await slurm.unstarted(db, selection))
        machine.cluster.ask(AT_ONCE)


async def reconsider(machine: Machine, db: Connection, queued: list[int]) -> None:
    """After somebody has queued these jobs again, which later ones may have to wait for once more."""
    if machine.cluster.used.is_set() and queued:
        await withdraw(machine, db, await slurm.waiting_after(db, queued))
        machine.cluster.ask(AT_ONCE)
