"""What follows for other jobs when one changes state: they may start, end unrun, come back, or be dismissed."""

import time

from gpuqueue.engine.lifecycle import Lifecycle
from gpuqueue.engine.signals import Signals
from gpuqueue.model.needs import Verdict, Wanted
from gpuqueue.model.states import Reason
from gpuqueue.scheduling.dependencies import rule
from gpuqueue.store import dependency_sets, queue
from gpuqueue.store.database import Transaction

_AT_A_TIME = 100  # so that a long chain's failure does not hold up other jobs


async def settle_dependencies(tx: Transaction, lifecycle: Lifecycle) -> None:
    """If it settles any, it wakes the dispatch loop, which goes on with the rest."""
    for _ in range(_AT_A_TIME):
        if (found := await dependency_sets.stale(tx)) is None:
            return
        await _settle(tx, lifecycle, *found)
        tx.after_commit(lifecycle.signals.announce)


async def _settle(tx: Transaction, lifecycle: Lifecycle, dependency_set: int, before: Verdict) -> None:
    ruling = rule(await dependency_sets.prospects(tx, dependency_set))
    await dependency_sets.settle(tx, dependency_set, before, ruling.verdict, time.time())
    if before in (Verdict.BROKEN, Verdict.UNNEEDED) and ruling.verdict is not before:
        await lifecycle.queue(tx, await dependency_sets.turned_away(tx, dependency_set))
    if ruling.verdict is Verdict.BROKEN:
        await lifecycle.fail(
            tx, await dependency_sets.queued(tx, dependency_set), Reason.DEPENDENCY, ruling.detail
        )
    elif ruling.verdict is Verdict.UNNEEDED:
        await lifecycle.cancel(
            tx, await dependency_sets.queued(tx, dependency_set), Reason.DEPENDENCY, ruling.detail
        )
    running, waiting, dismissed = await dependency_sets.services_to_change(tx, dependency_set)
    for job in running:
        await lifecycle.stop(tx, job, Reason.FINISHED)
    await lifecycle.cancel(tx, waiting, Reason.FINISHED, "no job is left that needs it")
    await lifecycle.queue(tx, dismissed)


async def end_delays(tx: Transaction, signals: Signals) -> float | None:
    """Lets in the jobs whose --begin or back-off has passed, and returns when the next one's will."""
    moment, now = await queue.next_delay_end(tx), time.time()
    if moment is None or moment > now:
        return moment
    await queue.end_delays(tx, now)
    tx.after_commit(signals.changed.send)
    return await queue.next_delay_end(tx)


async def dismiss_stranded(tx: Transaction, lifecycle: Lifecycle) -> None:
    """Stops services when a job that had to end before they took their room has been retried, and needs room too.

    They are queued again at once, behind it. A client that is running ends first.
    """
    members = [each for each in lifecycle.active.values() if each.job.gang]
    busy = {each.job.gang for each in members if not each.job.request.service}
    for each in members:
        if each.job.dependency_set and each.job.gang not in busy and not each.attempt.stop:
            prospects = await dependency_sets.prospects(tx, each.job.dependency_set)
            if any(prospect.pending and prospect.on is not Wanted.READY for prospect in prospects):
                await lifecycle.stop(tx, each.job.id, Reason.FINISHED)
