"""What follows for other jobs when one changes state: they may start, end unrun, come back, or be dismissed."""

import time
from collections.abc import Collection, Sequence

from gpuqueue.daemon.running import Running
from gpuqueue.model.needs import Verdict, Wanted
from gpuqueue.model.states import Reason, State
from gpuqueue.scheduling.dependencies import rule
from gpuqueue.store import attempts, gates, jobs, notifiers
from gpuqueue.store.database import Connection

_AT_A_TIME = 100  # a long chain's failure does not hold up other jobs
_TURNED_AWAY = {Verdict.BROKEN: State.FAILED, Verdict.UNNEEDED: State.CANCELLED}


async def settle_gates(db: Connection) -> bool:
    """True if there were any to settle; there may then be more."""
    for count in range(_AT_A_TIME):
        if (found := await gates.stale(db)) is None:
            return count > 0
        await _settle(db, *found)
    return True


async def _settle(db: Connection, gate: int, before: Verdict) -> None:
    ruling, now = rule(await gates.prospects(db, gate)), time.time()
    await gates.settle(db, gate, before, ruling.verdict, now)
    if before in _TURNED_AWAY and ruling.verdict is not before:
        await _revive(db, await gates.turned_away(db, gate), now)
    if state := _TURNED_AWAY.get(ruling.verdict):
        await jobs.move(db, await gates.queued(db, gate), state, Reason.DEPENDENCY, now, ruling.detail)
    running, waiting, dismissed = await gates.services_to_change(db, gate)
    for job in running:
        await attempts.order_stop(db, job, Reason.FINISHED)
    await jobs.move(db, waiting, State.CANCELLED, Reason.FINISHED, now, "no job is left that needs it")
    await _revive(db, dismissed, now)


async def _revive(db: Connection, ended: Sequence[int], now: float) -> None:
    if ended:
        await jobs.move(db, ended, State.QUEUED, None, now)
        await notifiers.rearm(db, ended)


async def dismiss_stranded(db: Connection, running: Collection[Running]) -> None:
    """Stops services when a job that had to end before they took their room has been retried, and needs room too.

    They are queued again at once, behind it. A client that is running ends first.
    """
    busy = {run.job.gang for run in running if not run.job.request.service}
    for run in running:
        if run.job.gang and run.job.gate and run.job.gang not in busy and not run.attempt.stop:
            prospects = await gates.prospects(db, run.job.gate)
            if any(each.pending and each.on is not Wanted.READY for each in prospects):
                await attempts.order_stop(db, run.job.id, Reason.FINISHED)
