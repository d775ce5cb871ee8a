"""The one task that decides. It wakes on an event, takes a snapshot, commits its decisions, and then acts."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace

from gpuqueue.daemon.endings import record_end
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.running import Running
from gpuqueue.daemon.waiting import wait_for
from gpuqueue.gpus.environment import job_environment
from gpuqueue.model.errors import StorageError
from gpuqueue.model.job import Grant, Job, Launch
from gpuqueue.model.selection import Selection
from gpuqueue.model.states import Reason, State
from gpuqueue.runners.environment import attempt_environment, free_port
from gpuqueue.runners.tree import new_tag
from gpuqueue.scheduling.fate import share_of
from gpuqueue.scheduling.plan import plan
from gpuqueue.scheduling.snapshot import Snapshot, Tenant
from gpuqueue.store import attempts, batches, gpus, jobs, queue
from gpuqueue.store.database import Connection

log = logging.getLogger(__name__)

LANE_DEPTH = 24
_RETRY_SECONDS = 1.0


class Loop:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._watchers: set[asyncio.Task[None]] = set()
        self._over: list[Running] = []  # ended, and not yet recorded
        self._remembered: list[tuple[object, ...]] = []
        self._next_delay_ends: float | None = None

    async def adopt(self) -> None:
        """Takes over the attempts that an earlier daemon left."""
        m = self._machine
        for job in await jobs.find(m.db.reader, Selection(states=(State.RUNNING,))):
            assert job.attempt
            seconds = await m.learning.seconds(m.db.reader, job)
            self._watch(Running(job, job.attempt, seconds, adopted=True))

    async def run(self) -> None:
        m = self._machine
        try:
            while True:
                m.wake.clear()
                try:
                    await self._record_ends()
                    await self._dispatch()
                    m.stall = None
                except Exception as error:
                    self._stall(error)
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                await wait_for(m.wake, self._next_delay_ends and self._next_delay_ends - time.time())
        finally:
            for watcher in self._watchers:
                watcher.cancel()
            m.runner.keep_spare(False)

    def _stall(self, error: Exception) -> None:
        m = self._machine
        if m.stall != str(error):
            log.error("nothing can start: %s", error, exc_info=not isinstance(error, StorageError | OSError))
        m.stall = str(error)
        m.learning.forget()

    def _watch(self, run: Running) -> None:
        m = self._machine
        for other in m.running.values():
            if set(other.gpus) & set(run.gpus):
                for each in (run, other):
                    each.had_neighbour = True
                    each.note_company()
        m.running[run.job.id] = run
        watcher = asyncio.create_task(self._await_end(run))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)

    async def _await_end(self, run: Running) -> None:
        m = self._machine
        while True:
            try:
                run.watched = await m.runner.ended(run.attempt) or not run.adopted
                run.outcome = m.runner.outcome(run.attempt)
                break
            except OSError as error:  # such as too many open files; the job is not to be given up for that
                log.error("job %d cannot be watched: %s", run.job.id, error)
                await asyncio.sleep(_RETRY_SECONDS)
        run.ended = True
        m.monitor.vacate([*run.gpus, *run.measured])
        if (
            run.outcome is None and not run.adopted
        ):  # or a supervisor that cannot start would be tried flat out
            await asyncio.sleep(_RETRY_SECONDS)
        elif (
            run.outcome and run.outcome.reason is Reason.OOM
        ):  # whoever crowded it out may only just have come
            await m.monitor.refresh(patience=2.0)
        self._over.append(run)
        m.wake.set()

    async def _record_ends(self) -> None:
        m, over = self._machine, list(self._over)
        if not over:
            return
        async with m.db.transaction() as db:
            for run in over:
                await record_end(db, run, m.learning)
        del self._over[: len(over)]
        for run in over:
            del m.running[run.job.id]
        m.changed.send()

    async def _dispatch(self) -> None:
        m = self._machine
        # A cancel is signalled even when the disk is too full for anything else.
        for job in await attempts.stopping(m.db.reader) if m.running else ():
            m.runner.stop(m.running[job].attempt)
        m.disk.require_room()
        m.disk.keep_reserve()
        await self._remember_gpus()
        async with m.db.transaction() as db:
            await self._follow_usage(db)
            self._next_delay_ends = await queue.end_delays(db, time.time())
            heads = await queue.heads(db, LANE_DEPTH)
            starts = [] if await self._fail_dependants(db, heads) else await self._choose(db, heads)
        for run, launch in starts:
            self._watch(run)
            self._launch(run, launch)
        if starts:
            m.announce()
            m.monitor.ask()
        m.monitor.jobs_wait = len(heads) > len(starts)
        with suppress(OSError):  # it will be tried again, and reported, when it is needed
            m.runner.keep_spare(m.monitor.jobs_wait or bool(m.running))

    async def _remember_gpus(self) -> None:
        m = self._machine
        present = [card.gpu for card in m.monitor.cards]
        facts: list[tuple[object, ...]] = [
            (gpu.uuid, gpu.index, gpu.name, gpu.memory_total) for gpu in present
        ]
        if facts and facts != self._remembered:
            async with m.db.transaction() as db:
                await gpus.remember(db, present)
            self._remembered = facts

    async def _follow_usage(self, db: Connection) -> None:
        """Stores new peaks, stops jobs that outgrew their share, and lets level `auto` jobs share."""
        m = self._machine
        live = [run for run in m.running.values() if not run.ended]
        for run in live:
            stored = run.attempt.usage
            if replace(run.usage, utilization=None) != replace(stored, utilization=None):
                await attempts.save_usage(db, run.attempt.id, run.usage)
                run.attempt = replace(run.attempt, usage=run.usage)
                if run.usage.outgrew and m.config.stop_outgrown:
                    await attempts.order_stop(db, run.job.id, Reason.OUTGROWN)
                    m.wake.set()
        level = [run for run in live if run.usage.peak and run.is_level(m.config.level_after)]
        m.learning.count_level_runs([(run.job, run.usage.peak or 0) for run in level])
        for run in level:
            if run.share.whole and (estimate := await m.estimate(db, run.job)):
                run.share = share_of(run.job, estimate)

    async def _fail_dependants(self, db: Connection, heads: list[Job]) -> bool:
        doomed = [
            (job, cause)
            for job in heads
            if job.needs_success and (cause := await queue.failure_before(db, job))
        ]
        for job, cause in doomed:
            detail = f"job {cause}, which comes before it, did not succeed"
            await jobs.move(db, [job.id], State.FAILED, Reason.DEPENDENCY, time.time(), detail)
            self._machine.announce()
        return bool(doomed)

    async def _choose(self, db: Connection, heads: list[Job]) -> list[tuple[Running, Launch]]:
        m = self._machine
        candidates = [await m.candidate(db, job) for job in heads]
        snapshot = m.snapshot()
        decided = plan(snapshot, candidates)
        m.obstacles = {job: wait.obstacle for job, wait in decided.waits.items()}
        m.lanes = {job.lane: (job.stage, m.obstacles.get(job.id)) for job in heads}
        chosen: list[Tenant] = []
        for tenant in decided.starts:
            # The rest waits for the reading too, so that nobody jumps the queue meanwhile.
            if not m.monitor.vouches_for(tenant.gpus):
                m.monitor.ask_unless_pending()
                chosen += [t for t in decided.starts[len(chosen) :] if not t.gpus]
                break
            chosen.append(tenant)
        by_id = {job.id: job for job in heads}
        ports = {run.attempt.grant.port for run in m.running.values()}
        starts = []
        for tenant in chosen:
            ports.add(port := free_port(ports))
            starts.append(await self._commit(db, by_id[tenant.job], tenant, snapshot, port))
        return starts

    async def _commit(
        self, db: Connection, job: Job, tenant: Tenant, snapshot: Snapshot, port: int
    ) -> tuple[Running, Launch]:
        m = self._machine
        cards = [card for card in snapshot.cards if card.gpu.uuid in tenant.gpus]
        charge = min((card.charge(tenant.share) for card in cards), default=None)
        estimate = None if tenant.share.whole else await m.estimate(db, job)
        grant = Grant(tenant.gpus, tenant.share, charge, tenant.cores, port, estimate)
        attempt = await attempts.begin(db, job, grant, m.runner.boot_id, new_tag(), time.time())
        launch = await batches.launch_of(db, job)
        env = job_environment(
            attempt_environment(launch.env, job, attempt),
            [card.gpu for card in cards],
            shared=job.request.shares,
            cores_percent=job.request.gpu_cores,
            # Only a size that the user gave is a limit. The queue's own guess is not.
            memory_limit=charge
            if job.request.gpu_mem and tenant.share == job.request.declared_share and not tenant.share.whole
            else None,
            mps=bool(m.monitor.reading and m.monitor.reading.mps),
        )
        return Running(job, attempt, await m.learning.seconds(db, job)), replace(launch, env=env)

    def _launch(self, run: Running, launch: Launch) -> None:
        log.info(
            "job %d: attempt %d starts on %s", run.job.id, run.attempt.number, ", ".join(run.gpus) or "no GPU"
        )
        try:
            self._machine.runner.start(run.attempt, run.job, launch)
        except OSError as error:
            log.error("job %d cannot be started: %s", run.job.id, error)
