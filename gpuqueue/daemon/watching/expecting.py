"""When the next queued jobs should start, going by how long their like have taken."""

import asyncio
import time
from collections import Counter
from dataclasses import replace

from gpuqueue.daemon.accounting import standings
from gpuqueue.daemon.machine import Machine
from gpuqueue.model.job import Job
from gpuqueue.scheduling.forecast import start_times
from gpuqueue.store import queue, spans

_DEPTH = 50  # of each lane
_MOST_JOBS = 200  # of each user
_KEPT_SECONDS = 5.0


class Expectations:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._lock = asyncio.Lock()
        self._starts: dict[int, float] = {}
        self._change, self._expires = machine.changed.next, 0.0

    async def starts(self) -> dict[int, float]:
        """By job, where it can be told. It is worked out once for all who ask after the same change."""
        async with self._lock:
            if self._change.is_set() or time.monotonic() >= self._expires:
                change = self._machine.changed.next
                self._starts = await self._work_out()
                self._change, self._expires = change, time.monotonic() + _KEPT_SECONDS
            return self._starts

    async def _work_out(self) -> dict[int, float]:
        machine, db = self._machine, self._machine.db.reader
        heads, horizon = _within_sight([] if machine.stall else await queue.heads(db, _DEPTH))
        heads = [job for job in heads if job.gang is None]  # when a gang starts cannot be told
        if not heads:
            return {}
        batches = {job.batch for job in heads} | {run.job.batch for run in machine.running.values()}
        usual = {batch: await spans.usual_seconds(db, batch) for batch in batches}
        waiting = [await machine.candidate(db, job) for job in heads]
        snapshot = machine.snapshot(await standings(machine, db, (job.uid for job in heads)))
        tenants = []
        for run in machine.running.values():
            seconds = _likely(run.seconds, usual.get(run.job.batch))
            # One that has taken twice as long as its like is evidently not like them.
            known = seconds and snapshot.now < run.attempt.started_at + 2 * seconds
            tenants.append(
                replace(run.tenant, ends_at=run.attempt.started_at + seconds if seconds and known else None)
            )
        waiting = [each for each in waiting if each.job not in machine.running]
        lasts = {each.job: _likely(each.seconds, usual[each.batch]) for each in waiting}
        return await asyncio.to_thread(
            start_times, replace(snapshot, tenants=tuple(tenants)), waiting, lasts, horizon
        )


def _within_sight(heads: list[Job]) -> tuple[list[Job], set[int]]:
    """The jobs to play through, and those of them behind which others may stand unseen."""
    seen, horizon = [], set()
    of_user, of_lane = Counter[int](), Counter[int]()
    for job in heads:
        of_user[job.uid] += 1
        of_lane[job.lane] += 1
        if of_user[job.uid] <= _MOST_JOBS:
            seen.append(job)
        if of_user[job.uid] == _MOST_JOBS or of_lane[job.lane] == _DEPTH:
            horizon.add(job.id)
    return seen, horizon


def _likely(bound: float | None, usual: float | None) -> float | None:
    return min(filter(None, [bound, usual]), default=None)
