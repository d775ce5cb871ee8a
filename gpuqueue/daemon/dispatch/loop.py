"""The one task that decides. It wakes on an event, takes a snapshot, commits its decisions, and then acts."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count

from gpuqueue.daemon.accounting import standings
from gpuqueue.daemon.dispatch.attendance import Attendance
from gpuqueue.daemon.dispatch.beginnings import record_start
from gpuqueue.daemon.dispatch.dependants import dismiss_stranded, settle_gates
from gpuqueue.daemon.dispatch.due import due_jobs
from gpuqueue.daemon.dispatch.endings import record_end
from gpuqueue.daemon.dispatch.preflight import Preflight
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.reservations import drop_abandoned
from gpuqueue.model.errors import StorageError
from gpuqueue.model.states import Reason
from gpuqueue.scheduling.fate import share_of
from gpuqueue.scheduling.plan import plan
from gpuqueue.scheduling.snapshot import Tenant
from gpuqueue.store import attempts, gpus, queue
from gpuqueue.store.database import Connection
from gpuqueue.waiting import wait_for

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_READY_SECONDS = 0.25  # between looks at whether a service that others wait for has become ready


class Loop:
    def __init__(self, machine: Machine, attendance: Attendance) -> None:
        self._machine, self._attendance = machine, attendance
        self._preflight = Preflight(machine)
        self._passes = count()
        self._remembered: list[tuple[object, ...]] = []
        self._next_delay_ends: float | None = None

    async def run(self) -> None:
        m = self._machine
        while True:
            m.wake.clear()
            m.pass_began = time.monotonic()
            try:
                await self._signal_stops()  # first, since it works even on a full disk
                await self._record_ends()
                m.disk.require_room()
                m.disk.keep_reserve()
                await self._remember_gpus()
                await self._dispatch()
            except Exception as error:
                self._stall(error)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            m.stall = m.pass_began = None
            await wait_for(m.wake, self._patience())

    def _patience(self) -> float | None:
        if any(
            run.job.gang and run.job.request.service and not run.attempt.ready
            for run in self._machine.running.values()
        ):
            return _READY_SECONDS
        return self._next_delay_ends and self._next_delay_ends - time.time()

    def _stall(self, error: Exception) -> None:
        m = self._machine
        if m.stall != str(error):
            log.error("nothing can start: %s", error, exc_info=not isinstance(error, StorageError | OSError))
        m.stall = str(error)
        m.learning.forget()

    async def _signal_stops(self) -> None:
        m = self._machine
        for job, reason in (await attempts.stopping(m.db.reader) if m.running else {}).items():
            if run := m.running.get(job):  # or it is on Slurm
                run.attempt = replace(run.attempt, stop=reason)
                m.runner.stop(m.runner.folder(job, run.attempt.number), reason)

    async def _record_ends(self) -> None:
        m, over = self._machine, list(self._attendance.over)
        if not over:
            return
        async with m.db.transaction() as db:
            for run in over:
                await record_end(m, db, run)
        del self._attendance.over[: len(over)]
        for run in over:
            del m.running[run.job.id]
        m.changed.send()
        if any(run.outcome is None and not run.adopted for run in over):
            remedy = (
                "run `gpuqueue service install` again; the journal of gpuqueue-job@* says more"
                if m.runner.launcher
                else "run `gpuqueue daemon stop`"
            )
            raise OSError(
                f"a job's supervisor did not start. If gpuqueue or its Python has been moved or reinstalled, {remedy}."
            )

    async def _remember_gpus(self) -> None:
        m = self._machine
        present = [card.gpu for card in m.monitor.cards]
        facts: list[tuple[object, ...]] = [(g.uuid, g.index, g.name, g.memory_total) for g in present]
        if facts and facts != self._remembered:
            async with m.db.transaction() as db:
                await gpus.remember(db, present)
            self._remembered = facts

    async def _dispatch(self) -> None:
        m = self._machine
        async with m.db.transaction() as db:
            await self._follow_usage(db)
            delays_ended = (self._next_delay_ends or math.inf) <= (now := time.time())
            self._next_delay_ends = await queue.end_delays(db, now)
            await dismiss_stranded(db, m.running.values())
            settled = await settle_gates(db)
            due, crews = await due_jobs(m, db, next(self._passes))
            heads = {job.id: job for job in due}
            failed = await drop_abandoned(db, due)
            candidates = [await m.candidate(db, job) for job in heads.values() if job.id not in failed]
            snapshot = m.snapshot(await standings(m, db, (job.uid for job in candidates)))
            vouched = m.monitor.vouched  # now, or a slow pass would never find a reading fresh
            decided = plan(snapshot, candidates, crews)
            for job in decided.preempts:
                await self._stop(db, job, Reason.PREEMPTED)
            ports = {
                p
                for run in m.running.values()
                for p in (run.attempt.grant.port, *run.attempt.grant.ports.values())
            }
            starts = []
            for tenant in self._vouched_for(decided.starts, vouched):
                if self._preflight.clears(heads[tenant.job]):
                    starts.append(await record_start(m, db, heads[tenant.job], tenant, snapshot, ports))
        for run, launch in starts:
            self._attendance.start(run, launch)
        if m.monitor.reading and len(starts) == len(decided.starts):
            m.obstacles = {job: wait.obstacle for job, wait in decided.waits.items()}
            m.lanes = {job.lane: m.obstacles.get(job.id) for job in heads.values()}
        if starts or failed or settled or delays_ended:
            m.changed.send()
        # A lane in which nobody was left waiting may hold more jobs that could start.
        moved = {heads[job].lane for job in [*failed, *(run.job.id for run, _ in starts)]}
        if settled or failed or moved - {heads[job].lane for job in decided.waits}:
            m.wake.set()
        m.monitor.jobs_wait = len(heads) > len(starts)
        with suppress(OSError):  # it will be tried again, and reported, when it is needed
            m.runner.keep_spare(m.monitor.jobs_wait or bool(m.running))

    async def _stop(self, db: Connection, job: int, reason: Reason) -> None:
        """The next pass sends the signal, by when this is committed."""
        await attempts.order_stop(db, job, reason)
        self._machine.wake.set()

    def _vouched_for(self, starts: list[Tenant], vouched: set[str]) -> list[Tenant]:
        """From the first job whose GPUs need a new reading, all GPU jobs wait for it, so that none jumps the queue."""
        monitor = self._machine.monitor
        for place, tenant in enumerate(starts):
            if not vouched.issuperset(tenant.gpus):
                monitor.ask_unless_pending()
                return starts[:place] + [later for later in starts[place:] if not later.gpus]
        return starts

    async def _follow_usage(self, db: Connection) -> None:
        """Stores peaks and readiness, stops jobs that outgrew their share or idle, and lets level jobs share."""
        m = self._machine
        live = [run for run in m.running.values() if not run.ended]
        for run in live:
            if run.usage != run.attempt.usage:
                await attempts.save_usage(db, run.attempt.id, run.usage)
                run.attempt = replace(run.attempt, usage=run.usage)
                if run.usage.outgrew and m.config.stop_outgrown:
                    await self._stop(db, run.job.id, Reason.OUTGROWN)
            if run.job.request.service and (ready := m.runner.is_ready(run.attempt)) != run.attempt.ready:
                await attempts.set_ready(db, replace(run.attempt, ready=ready))
                run.attempt = replace(run.attempt, ready=ready)
            if run.idles and not run.attempt.stop:
                await self._stop(db, run.job.id, Reason.IDLE)
        level = [
            run
            for run in live
            if not run.job.request.is_reservation and run.has_levelled(m.config.level_after)
        ]
        m.learning.count_level_runs([(run.job, run.usage.peak.gpu_mem) for run in level])
        for run in level:
            if run.share.whole and (estimate := await m.estimate(db, run.job)):
                run.share = share_of(run.job, estimate)
