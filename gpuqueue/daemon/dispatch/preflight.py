"""Checking that a job has what it requires, when its turn has come and before it is given a GPU."""

import asyncio
import logging
import shutil
import time

from gpuqueue.daemon.accounting import consume
from gpuqueue.daemon.dispatch.endings import hold_if_broken
from gpuqueue.daemon.machine import Machine
from gpuqueue.model.errors import StorageError
from gpuqueue.model.job import Job
from gpuqueue.model.selection import Selection
from gpuqueue.model.states import Reason, State
from gpuqueue.runners.environment import identity_of
from gpuqueue.runners.tree import new_tag
from gpuqueue.store import batches, jobs

log = logging.getLogger(__name__)

_VALID_SECONDS = 30.0
_RETRY_SECONDS = 1.0


class Preflight:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._checks: dict[int, asyncio.Task[None]] = {}
        self._passed: dict[int, float] = {}

    def clears(self, job: Job) -> bool:
        """If not, a check is under way, and will wake the loop. The job keeps its place meanwhile."""
        if not job.extras.preflight:
            return True
        self._passed = {
            other: at for other, at in self._passed.items() if time.monotonic() - at < _VALID_SECONDS
        }
        if self._passed.pop(job.id, None):
            return True
        if job.id not in self._checks:
            self._checks[job.id] = asyncio.create_task(self._check(job, job.extras.preflight))
        return False

    async def _check(self, job: Job, text: str) -> None:
        m = self._machine
        folder = m.runner.folder(job.id, f"preflight-{new_tag()}")
        try:
            for still in await jobs.find(m.db.reader, Selection(ids=(job.id,))):
                launch = await batches.launch_of(m.db.reader, still)
                began = time.time()
                outcome = await m.errands.run(folder, launch, text, identity_of(job))
                if outcome.succeeded:
                    self._passed[job.id] = time.monotonic()
                    return
                detail = outcome.last_line if outcome.reason is Reason.EXIT else outcome.detail
                async with m.db.transaction() as db:
                    waiting = await jobs.ids(db, Selection(ids=(job.id,), states=(State.QUEUED,)))
                    reason = Reason.LAUNCH if outcome.reason is Reason.LAUNCH else Reason.MISSING
                    await jobs.move(db, waiting, State.FAILED, reason, time.time(), detail or outcome.summary)
                    # Its GPUs stood idle meanwhile, which costs its owner their turn as a job would.
                    await consume(m, db, job.uid, job.request.gpus, began, time.time())
                    await hold_if_broken(db, job, began, outcome)
                m.changed.send()
        except (OSError, StorageError) as error:
            log.error("job %d cannot be checked: %s", job.id, error)
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            del self._checks[job.id]
            m.wake.set()
