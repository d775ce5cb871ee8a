"""The safety net under a list's order: a job that seems to have started too early runs once more, later."""

from gpuqueue.model.job import Attempt, Job, Outcome
from gpuqueue.model.needs import Need, Wanted
from gpuqueue.model.selection import ranges_of
from gpuqueue.store import dependency_sets, jobs, queue
from gpuqueue.store.database import Connection

_QUICK_SECONDS = 60.0
_EVIDENCE = "it failed on a missing file while that job was unfinished, so it runs once more afterwards"


async def wait_if_early(db: Connection, job: Job, attempt: Attempt, outcome: Outcome) -> bool:
    """Makes the job wait for the other programs above it in its list, if its failure suggests that it needs them."""
    if job.program is None or job.ran_early or attempt.stop or not outcome.missed_a_file:
        return False
    if outcome.at - attempt.started_at > _QUICK_SECONDS:
        return False
    above = await queue.other_programs_above(db, job, unfinished_at=attempt.started_at)
    if not above:
        return False
    needs = await dependency_sets.needs(db, job.dependency_set) if job.dependency_set else []
    needs += [Need(first, last, Wanted.ANY, evidence=_EVIDENCE) for first, last in ranges_of(above)]
    [dependency_set] = await dependency_sets.add(db, job.batch, [needs], job.first_of_batch)
    await jobs.update(db, [job.id], gate=dependency_set, blocked=True, ran_early=True)
    return True
