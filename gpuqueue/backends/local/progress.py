"""Telling the lifecycle what the running attempts have used, and how they ended."""

from dataclasses import dataclass, replace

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
        """Stores peaks and readiness, stops jobs that outgrew their share or idle, and lets level jobs share."""
        config = self.host.settings.config
        live = [run for run in self.host.running.values() if not run.ended]
        for run in live:
            ready = run.job.request.service and self.watcher.runner.is_ready(run.attempt)
            await self.lifecycle.observed(tx, run.attempt, run.usage, ready=ready)
            if run.usage.outgrew and config.stop_outgrown and not run.attempt.stop:
                await self.lifecycle.stop(tx, run.job.id, Reason.OUTGROWN)
            if run.idles and not run.attempt.stop:
                await self.lifecycle.stop(tx, run.job.id, Reason.IDLE)
        level = [
            run for run in live if not run.job.request.is_reservation and run.has_levelled(config.level_after)
        ]
        self.learning.count_level_runs([(run.job, run.usage.peak) for run in level])
        for run in level:
            if run.share.whole and (estimate := await self.due.estimate(tx, run.job)):
                run.lower_share(share_of(run.job, estimate))

    async def record_end(self, tx: Transaction, run: Running) -> None:
        tx.after_commit(lambda: self.watcher.forget(run))
        if run.outcome is None:
            await self.lifecycle.never_ran(tx, run.job.id)
            return
        attempt = replace(run.attempt, usage=run.usage, allocation=run.active.allocation)
        crowded = run.outcome.reason is Reason.OOM and run.had_company
        crowded = crowded and self._is_within_quota(with_more_room(run.job, attempt))
        await self.lifecycle.ended(
            tx, attempt, replace(run.outcome, crowded=crowded, unwatched=not run.watched)
        )

    def _is_within_quota(self, job: Job) -> bool:
        candidate = Candidate(job.id, job.batch, job.request, share_of(job, None), uid=job.uid)
        return not never_within(candidate, self.host.snapshot(self.host.quotas_of(job.uid)))
