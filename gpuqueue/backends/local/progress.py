"""Telling the lifecycle what the running attempts have used, and how they ended."""

import time
from dataclasses import dataclass, replace

from gpuqueue.backends.local.company import to_give_way
from gpuqueue.backends.local.due import DueJobs
from gpuqueue.backends.local.host import Host
from gpuqueue.backends.local.running import Running
from gpuqueue.backends.local.watcher import Watcher
from gpuqueue.engine.learning import Learning
from gpuqueue.engine.lifecycle import Lifecycle
from gpuqueue.model.job import Job
from gpuqueue.model.states import Reason
from gpuqueue.scheduling.quotas import never_within
from gpuqueue.scheduling.retry import share_of, with_more_room
from gpuqueue.scheduling.snapshot import Candidate
from gpuqueue.store.database import Transaction


@dataclass(frozen=True)
class Progress:
    host: Host
    watcher: Watcher
    lifecycle: Lifecycle
    learning: Learning
    due: DueJobs

    async def record_usage(self, tx: Transaction) -> None:
        """Stores usage and readiness, learns from level jobs, and stops those that must end."""
        config, now = self.host.settings.config, time.monotonic()
        live = [run for run in self.host.running.values() if not run.ended]
        for run in live:
            ready = run.job.request.service and self.watcher.runner.is_ready(run.attempt)
            await self.lifecycle.observed(tx, run.attempt, run.usage, ready=ready)
            if run.usage.outgrew and config.stop_outgrown and not run.attempt.stop:
                await self.lifecycle.stop(tx, run.job.id, Reason.OUTGROWN)
            if run.idles(now) and not run.attempt.stop:
                await self.lifecycle.stop(tx, run.job.id, Reason.IDLE)
        self.learning.count_level_runs(
            [(run.job, run.usage) for run in live if run.usage.level and not run.job.request.is_reservation]
        )
        for run in live:
            run.expect(await self.due.estimate(tx, run.job))
        for card in self.host.monitor.cards:
            there = [run for run in self.host.running.values() if card.gpu.uuid in run.gpus]
            if run_to_stop := to_give_way(card, there, now, window=config.level_after):
                await self.lifecycle.stop(tx, run_to_stop.job.id, Reason.CROWDED)

    async def record_end(self, tx: Transaction, run: Running) -> None:
        tx.after_commit(lambda: self.watcher.forget(run))
        if run.outcome is None:
            await self.lifecycle.never_ran(tx, run.job.id)
            return
        is_timed = run.outcome.succeeded and not run.adopted
        usage = run.meter.final(
            self.watcher.runner.status(run.attempt),
            run.outcome.at - run.attempt.started_at if is_timed else None,
            window=self.host.settings.config.level_after,
        )
        attempt = replace(run.attempt, usage=usage, allocation=run.active.allocation)
        crowded = run.outcome.reason is Reason.OOM and run.had_company(time.monotonic())
        crowded = crowded and self._is_within_quota(with_more_room(run.job, attempt))
        await self.lifecycle.ended(
            tx, attempt, replace(run.outcome, crowded=crowded, unwatched=not run.watched)
        )

    def _is_within_quota(self, job: Job) -> bool:
        candidate = Candidate(job.id, job.batch, job.request, share_of(job, None), uid=job.uid)
        return not never_within(candidate, self.host.snapshot(self.host.quotas_of(job.uid)))
