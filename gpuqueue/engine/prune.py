"""Removing old jobs and their logs, on request or by the config's `retention`."""

import asyncio
import logging
import math
import shutil
import time
from dataclasses import dataclass

from gpuqueue.engine.disk import Disk
from gpuqueue.engine.settings import Settings
from gpuqueue.model.errors import StorageError
from gpuqueue.model.selection import Selection
from gpuqueue.store import jobs
from gpuqueue.store.database import Database

log = logging.getLogger(__name__)

_AT_A_TIME = 200  # dispatch waits while these go


@dataclass(frozen=True)
class Pruner:
    db: Database
    settings: Settings
    disk: Disk

    async def prune(self, selection: Selection, before: float, *, dry_run: bool = False) -> list[int]:
        """Returns the jobs removed: those of the selection that ended before then."""
        if dry_run:
            return await jobs.removable(self.db.reader, selection, before, 0, -1)
        removed: list[int] = []
        self.disk.spend_reserve_if_full()
        while True:
            async with self.db.transaction() as tx:
                some = await jobs.removable(tx, selection, before, removed[-1] if removed else 0, _AT_A_TIME)
                # The logs first: that makes room for the commit, and a crash leaves no log without a job.
                await asyncio.to_thread(self._remove_logs, some)
                await jobs.remove(tx, some)
            if not some:
                return removed
            removed += some

    async def retain(self) -> None:
        while True:
            if retention := self.settings.config.retention:
                before = time.time() - retention
                oldest = await jobs.first_end(self.db.reader)
                try:
                    if oldest and oldest < before and (removed := await self.prune(Selection(), before)):
                        log.info("retention removed %d jobs", len(removed))
                except StorageError as error:
                    log.error("retention: %s", error)
            await asyncio.sleep(min(max((retention or math.inf) / 10, 1), 60))

    def _remove_logs(self, ids: list[int]) -> None:
        for job in ids:
            shutil.rmtree(self.settings.instance.jobs / str(job), ignore_errors=True)
