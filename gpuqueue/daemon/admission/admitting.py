"""Checking a submission against this machine, and storing it: all of it, or none."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuqueue.daemon.admission import linking
from gpuqueue.daemon.admission.feasibility import Feasibility
from gpuqueue.daemon.admission.preparing import prepare
from gpuqueue.daemon.admission.skipping import skip_done
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.slurm import vetting
from gpuqueue.model.batch import NewJob, Receipt
from gpuqueue.model.caller import Caller
from gpuqueue.model.errors import ConflictError, ForbiddenError, QueueError
from gpuqueue.model.submission import Submission
from gpuqueue.runners.slurm.directives import shortfalls
from gpuqueue.store import batches, slurm
from gpuqueue.store.database import Connection


@dataclass(frozen=True)
class Admitted:
    batch: int | None  # None if nothing was stored
    ids: range
    jobs: Sequence[NewJob] = ()  # those that a dry run would have stored
    notes: Sequence[str] = ()
    earlier_logs: Mapping[int, str] = field(default_factory=dict)  # after a dry run
    scripts: Sequence[str] = ()  # after a dry run for Slurm


async def admit(
    machine: Machine, caller: Caller, submission: Submission, receipt: Receipt | None, *, dry_run: bool
) -> Admitted:
    try:
        admitted = await _admit(machine, caller, submission, receipt, dry_run=dry_run)
    except QueueError:
        # A repeat gets the first answer, even where the first has since used up a quota or the disk.
        if earlier := await _earlier(machine.db.reader, caller, receipt):
            return earlier
        raise
    return admitted if admitted.batch else await _earlier(machine.db.reader, caller, receipt) or admitted


async def _admit(
    machine: Machine, caller: Caller, submission: Submission, receipt: Receipt | None, *, dry_run: bool
) -> Admitted:
    if refusal := machine.runner.refusal(caller.uid):
        raise ForbiddenError(f"{refusal}. Add jobs as an ordinary user, without sudo.")
    if on_slurm := bool(submission.options.get("slurm")):
        vetting.require_own_queue(machine)
    wants_gpus = not on_slurm and any(
        entry.options.get("gpus", submission.options.get("gpus", 1)) for entry in submission.entries
    )
    feasible = await Feasibility.of(machine, wants_gpus=wants_gpus)
    after = await linking.look_up(machine.db.reader, submission, caller.uid)
    # In a thread: the batch may be huge, and its folder may be on a mount that hangs.
    batch = await asyncio.to_thread(prepare, submission, caller, feasible, after, machine.config)
    notes: list[str] = []
    earlier_logs: dict[int, str] = {}
    if submission.options.get("skip_done"):
        batch, notes, earlier_logs = await skip_done(machine.db.reader, batch)
    given = [submission.options, *(entry.options for entry in submission.entries if entry.options)]
    notes += dict.fromkeys(note for options in given for note in shortfalls(options, slurm=on_slurm))
    vetted = await vetting.vet(machine, batch, dry_run=dry_run) if on_slurm and batch.jobs else None
    notes += vetted.notes if vetted else []
    if any(job.needs or job.after for job in batch.jobs):
        await asyncio.to_thread(linking.form_gangs, batch.jobs, feasible.as_seen_by(caller.uid), caller.uid)
    # First without the lock, so that a flood is refused before any of it is written.
    await feasible.check_backlog(machine.db.reader, caller.uid, [job.terms.request for job in batch.jobs])
    planned = batch.jobs
    if any(job.entry.stage for job in planned):
        batch = replace(batch, jobs=await asyncio.to_thread(linking.with_stage_needs, planned))
    if dry_run or not batch.jobs:
        scripts = await vetting.rehearse(machine, batch, vetted) if vetted else []
        return Admitted(None, range(0), planned, notes, earlier_logs, scripts)
    machine.disk.require_room()

    async with machine.db.transaction() as db:
        if earlier := await _earlier(db, caller, receipt):
            return earlier
        number, ids = await batches.add(db, batch, receipt, time.time())
        await feasible.check_backlog(db, caller.uid)
        if vetted:
            await slurm.enrol(db, number, vetted.site)
    admitted = Admitted(number, ids, notes=notes)
    if vetted:
        machine.cluster.used.set()
    machine.announce_arrival()
    return admitted


async def _earlier(db: Connection, caller: Caller, receipt: Receipt | None) -> Admitted | None:
    found = await batches.find_receipt(db, caller.uid, receipt.key) if receipt else None
    if found is None:
        return None
    if found[1] != receipt:
        raise ConflictError(
            f"Idempotency-Key: it was used for batch {found[0]}, which differs. Use a new key."
        )
    return Admitted(found[0], await batches.ids_of(db, found[0]))
