"""Removing old jobs and their logs, on request or by the config's `retention`."""

import asyncio
import logging
import math
import time

from gpuqueue.daemon.machine import Machine
from gpuqueue.model.errors import StorageError
from gpuqueue.model.selection import Selection
from gpuqueue.store import jobs

log = logging.getLogger(__name__)

_AT_A_TIME = 200  # dispatch waits while these go


async def prune(machine: Machine, selection: Selection, before: float, *, dry_run: bool = False) -> list[int]:
    """Returns the jobs removed: those of the selection that ended before then."""
    if dry_run:
        return await jobs.removable(machine.db.reader, selection, before, 0, -1)
    removed: list[int] = []
    machine.disk.spend_reserve_if_full()
    while True:
        async with machine.db.transaction() as db:
            some = await jobs.removable(db, selection, before, removed[-1] if removed else 0, _AT_A_TIME)
            # The logs first: that makes room for the commit, and a crash leaves no log without a job.
            await asyncio.to_thread(machine.runner.remove, some)
            await jobs.remove(db, some)
        if not some:
            return removed
        removed += some


async def retain(machine: Machine) -> None:
    while True:
        if retention := machine.config.retention:
            before = time.time() - retention
            oldest = await jobs.first_end(machine.db.reader)
            try:
                if oldest and oldest < before and (removed := await prune(machine, Selection(), before)):
                    log.info("retention removed %d jobs", len(removed))
            except StorageError as error:
                log.error("retention: %s", error)
        await asyncio.sleep(min(max((retention or math.inf) / 10, 1), 60))
