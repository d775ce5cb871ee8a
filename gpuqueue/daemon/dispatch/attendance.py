"""Starting attempts or adopting them, and keeping watch on each until it has ended."""

import asyncio
import logging

from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.running import Running
from gpuqueue.model.job import Launch
from gpuqueue.model.selection import Selection
from gpuqueue.model.states import Reason, State
from gpuqueue.store import jobs

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class Attendance:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._watchers: set[asyncio.Task[None]] = set()
        self.over: list[Running] = []  # ended, and for the loop to record

    async def adopt(self) -> None:
        """Takes over the attempts that an earlier daemon left."""
        m = self._machine
        for job in await jobs.find(m.db.reader, Selection(states=(State.RUNNING,))):
            assert job.attempt
            if not job.request.slurm:
                seconds = await m.learning.seconds(m.db.reader, job)
                self._watch(Running(job, job.attempt, seconds, adopted=True))

    def start(self, run: Running, launch: Launch) -> None:
        where = ", ".join(run.gpus) or "no GPU"
        log.info("job %d: attempt %d starts on %s", run.job.id, run.attempt.number, where)
        runner = self._machine.runner
        try:
            runner.start(runner.folder(run.job.id, run.attempt.number), launch)
            run.handed_over = True
        except OSError as error:  # its watcher will find that it never ran
            log.error("job %d cannot be started: %s", run.job.id, error)
        self._watch(run)
        if run.gpus:
            self._machine.monitor.ask_soon()

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()

    def _watch(self, run: Running) -> None:
        for other in self._machine.running.values():
            for each in (run, other) if set(other.gpus) & set(run.gpus) and not other.ended else ():
                each.had_neighbour = True
                each.note_company()
        self._machine.running[run.job.id] = run
        watcher = asyncio.create_task(self._await_end(run))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)

    async def _await_end(self, run: Running) -> None:
        m = self._machine
        while not run.ended:
            try:
                run.watched = (
                    await m.runner.ended(run.attempt, run.job.uid, m.config.grace) or not run.adopted
                )
                run.outcome, run.ended = m.runner.outcome(run.attempt), True
            except OSError as error:  # such as too many open files, which is no reason to give the job up
                log.error("job %d cannot be watched: %s", run.job.id, error)
                await asyncio.sleep(_RETRY_SECONDS)
        if run.outcome is None and run.handed_over:
            run.outcome = await m.runner.own_fault()
        m.monitor.vacate([*run.gpus, *run.measured])
        if run.outcome and run.outcome.reason is Reason.OOM:
            # Whoever crowded it out may have come since the last reading.
            await m.monitor.refresh(patience=2.0)
        self.over.append(run)
        m.wake.set()
