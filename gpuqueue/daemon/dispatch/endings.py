"""Recording that an attempt has ended, with all that follows from it."""

import logging
import time
from dataclasses import replace

from gpuqueue.daemon import accounting
from gpuqueue.daemon.dispatch.early import wait_if_early
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.running import Running
from gpuqueue.model.job import Attempt, Fate, Job, Outcome
from gpuqueue.model.selection import Selection
from gpuqueue.model.states import Reason, State
from gpuqueue.scheduling.fate import FAILING_JOBS, FAILING_SECONDS, fate_of, quick_failure, share_of
from gpuqueue.scheduling.quotas import never_within
from gpuqueue.scheduling.snapshot import Candidate, Standing
from gpuqueue.store import attempts, batches, jobs
from gpuqueue.store.database import Connection

log = logging.getLogger(__name__)

_STOPS = {
    Reason.OUTGROWN: "it used more GPU memory than its share",
    Reason.PREEMPTED: "it gave way to a job that is not borrowing",
    Reason.FINISHED: "no job is left that needs it",
    Reason.IDLE: "its GPUs were not being used",
}


async def record_end(machine: Machine, db: Connection, run: Running) -> None:
    job, outcome, now = await jobs.get(db, run.job.id), run.outcome, time.time()
    assert job.attempt
    if outcome is None:
        log.warning("job %d: attempt %d never ran", job.id, job.attempt.number)
        await attempts.undo(db, job.attempt, now)
        return
    outcome = outcome.of(job)
    # A supervisor knows that it was told to stop, but not why.
    if outcome.reason is Reason.CANCELLED and job.attempt.stop in _STOPS:
        outcome = replace(outcome, reason=job.attempt.stop, detail=_STOPS[job.attempt.stop])
    grant = job.attempt.grant
    if run.share != grant.share:
        grant = replace(grant, share=run.share, charge=replace(grant.charge, gpu_mem=run.share.size or 0))
    attempt = replace(job.attempt, usage=run.usage, grant=grant)
    fate = fate_of(job, attempt, outcome, had_company=run.had_company, now=now)
    if fate.reruns > job.reruns and _passes_quota(machine, replace(job, reruns=fate.reruns, room=fate.room)):
        fate = fate_of(job, attempt, outcome, had_company=False, now=now)
    was_early = await wait_if_early(db, job, attempt, outcome)
    if was_early:
        fate = Fate(State.QUEUED, None, None, job.failures, job.reruns, job.room)
    await attempts.finish(db, attempt.id, attempt.usage, outcome)
    await accounting.settle(machine, db, run, outcome.at)
    await jobs.apply_fate(db, job.id, fate, outcome.at)
    log_end(attempt, outcome, fate)

    if was_early or job.request.is_reservation or outcome.reason is Reason.FINISHED:
        return
    if outcome.succeeded:
        # Unwatched, it may have gone far beyond the last peak that was seen.
        peak = run.usage.peak.gpu_mem or None if run.watched else None
        await machine.learning.record(db, job, peak, max(0.0, outcome.at - attempt.started_at))
    elif run.usage.peak.gpu_mem and outcome.reason in (Reason.OOM, Reason.OUTGROWN) and not outcome.of_host:
        await machine.learning.record(db, job, run.usage.peak.gpu_mem, None)

    # Each job counts once, and not for a failure that sharing or the machine brought on it.
    its_own = (
        outcome.reason not in (Reason.CANCELLED, Reason.INTERRUPTED, Reason.PREEMPTED)
        and fate.reruns == job.reruns
    )
    if its_own and (attempt.number == job.reruns + job.ran_early + 1 or outcome.succeeded):
        await hold_if_broken(db, job, attempt.started_at, outcome)


def log_end(attempt: Attempt, outcome: Outcome, fate: Fate) -> None:
    how = (attempt.job, attempt.number, outcome.reason.value, fate.state.value)
    log.info("job %d: attempt %d ended (%s); now %s", *how)


def _passes_quota(machine: Machine, job: Job) -> bool:
    alone = machine.snapshot({job.uid: Standing(machine.people[job.uid].quotas)})
    return bool(
        never_within(Candidate(job.id, job.batch, job.request, share_of(job, None), uid=job.uid), alone)
    )


async def hold_if_broken(db: Connection, job: Job, started_at: float, outcome: Outcome) -> None:
    failure = quick_failure(started_at, outcome)
    if await batches.extend_streak(db, job.batch, failure) < FAILING_JOBS:
        return
    detail = (
        f"the first {FAILING_JOBS} jobs of batch {job.batch} all failed "
        f"within {FAILING_SECONDS:g} s, with {failure}"
    )
    rest = await jobs.ids(db, Selection(batch=job.batch, states=(State.QUEUED,)))
    await jobs.move(db, rest, State.HELD, Reason.FAILING, outcome.at, detail)
    await batches.keep_going(db, job.batch)
