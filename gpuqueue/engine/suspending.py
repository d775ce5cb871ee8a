"""`suspend` and `resume`, as users ask for them. The back end does the work."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpuqueue.engine.backend import Backends
from gpuqueue.engine.lifecycle import Lifecycle
from gpuqueue.engine.signals import Signals
from gpuqueue.model.errors import ConflictError
from gpuqueue.model.selection import Selection, name_jobs
from gpuqueue.model.states import State
from gpuqueue.model.suspension import Phase, Suspension
from gpuqueue.store import jobs
from gpuqueue.store.database import Connection, Database
from gpuqueue.waiting import wait_for

_PATIENCE = 240.0  # a client gives up after five minutes
_PATIENCE_FOR_ROOM = 2.0


@dataclass(frozen=True)
class Suspending:
    db: Database
    signals: Signals
    lifecycle: Lifecycle
    backends: Backends

    async def suspend(self, selection: Selection) -> tuple[list[int], list[str]]:
        """Returns the jobs that it has suspended, and notes. Raises ConflictError if it could suspend none."""
        await self._while(await self._running(self.db.reader, selection, "suspend"), _is_waking, _PATIENCE)
        refusals: dict[int, str] = {}
        async with self.db.transaction() as tx:
            chosen = await self._running(tx, selection, "suspend")
            for job in chosen:
                active = self.lifecycle.active[job]
                if active.attempt.suspension.phase in (Phase.SUSPENDING, Phase.SUSPENDED):
                    await self.lifecycle.set_suspension(
                        tx, job, replace(active.attempt.suspension, is_due=False)
                    )
                elif refusal := await self.backends[active.job.request.backend].suspend(tx, job):
                    refusals[job] = refusal
        ordered = [job for job in chosen if job not in refusals]
        slow = await self._while(ordered, lambda each: each.phase is Phase.SUSPENDING, _PATIENCE)
        for job in ordered:
            if job not in self._suspensions(ordered):
                refusals[job] = "it has ended"
            elif (now := self._suspensions(ordered)[job]).phase is Phase.AWAKE:
                refusals[job] = now.refusal or "it was resumed meanwhile"
        notes = [_refused(refusals, why) for why in dict.fromkeys(refusals.values())]
        if len(refusals) == len(chosen):
            raise ConflictError(" ".join(notes))
        if slow:
            notes.append(f"still being suspended: {name_jobs(slow)}.")
        return [job for job in chosen if job not in refusals], notes

    async def resume(self, selection: Selection) -> tuple[list[int], list[str]]:
        """Returns the jobs that are awake again or are due to wake, and notes."""
        async with self.db.transaction() as tx:
            found = self._suspensions(await self._running(tx, selection, "resume"))
            chosen = [job for job, suspension in found.items() if suspension.phase is not Phase.AWAKE]
            for job in chosen:
                if found[job].phase is not Phase.WAKING:
                    await self.lifecycle.set_suspension(tx, job, replace(found[job], is_due=True))
        waiting = await self._while(chosen, lambda each: each.is_due, _PATIENCE_FOR_ROOM)
        await self._while(chosen, _is_waking, _PATIENCE)
        notes = []
        if waiting:
            notes.append(f"waiting for room on the same GPU: {name_jobs(waiting)}. `gpuqueue why` says more.")
        if ended := [job for job in chosen if not self._suspensions([job]).get(job, Suspension()).serial]:
            notes.append(f"ended, or could not be woken: {name_jobs(ended)}. `gpuqueue show` says more.")
        return chosen, notes

    async def _running(self, db: Connection, selection: Selection, verb: str) -> list[int]:
        if running := await jobs.ids(db, selection._replace(states=(State.RUNNING,))):
            return running
        found = "".join(
            f"job {job.id} is {job.state.value}, and " for job in await jobs.find(db, selection, limit=1)
        )
        other = "hold" if verb == "suspend" else "release"
        raise ConflictError(
            f"nothing to {verb}: {found}`{verb}` takes only jobs that are running. `{other}` is for those that wait."
        )

    def _suspensions(self, ids: list[int]) -> dict[int, Suspension]:
        active = self.lifecycle.active
        return {job: active[job].attempt.suspension for job in ids if job in active}

    async def _while(self, ids: list[int], holds: Callable[[Suspension], bool], patience: float) -> list[int]:
        """Waits until it holds for none of them. Returns those for which it still does."""
        deadline = time.monotonic() + patience
        while left := [job for job, suspension in self._suspensions(ids).items() if holds(suspension)]:
            if self.signals.closing or not await wait_for(
                self.signals.changed.next, deadline - time.monotonic()
            ):
                break
        return left


def _is_waking(suspension: Suspension) -> bool:
    return suspension.phase is Phase.WAKING


def _refused(refusals: dict[int, str], why: str) -> str:
    who = name_jobs(job for job in refusals if refusals[job] == why)
    return f"{who} cannot be suspended: {why}. `gpuqueue requeue` stops a job, and queues it again."
