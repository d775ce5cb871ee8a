"""Checking a submission against this machine, and storing it: all of it, or none."""

import asyncio
import hashlib
import json
import re
import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpuqueue.daemon import linking
from gpuqueue.daemon.config import Config
from gpuqueue.daemon.gate import Gate
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.slurm import admitting
from gpuqueue.model.batch import NewBatch, NewJob, Receipt, Terms
from gpuqueue.model.caller import Caller
from gpuqueue.model.errors import ConflictError, ForbiddenError, InputError, QueueError, TooLargeError
from gpuqueue.model.footprint import Likeness
from gpuqueue.model.limits import MAX_BATCH_JOBS, MAX_COMMAND_BYTES
from gpuqueue.model.needs import AFTER, Need
from gpuqueue.model.options import overlay
from gpuqueue.model.selection import format_ids
from gpuqueue.model.submission import Entry, Submission
from gpuqueue.model.units import format_size
from gpuqueue.runners.slurm.directives import shortfalls
from gpuqueue.scheduling.likeness import likeness
from gpuqueue.store import batches, slurm
from gpuqueue.store.database import Connection

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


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
        admitting.require_own_queue(machine)
    wants_gpus = not on_slurm and any(
        entry.options.get("gpus", submission.options.get("gpus", 1)) for entry in submission.entries
    )
    gate = await Gate.of(machine, wants_gpus=wants_gpus)
    after = await linking.look_up(machine.db.reader, submission, caller.uid)
    # In a thread: the batch may be huge, and its folder may be on a mount that hangs.
    batch = await asyncio.to_thread(_prepare, submission, caller, gate, after, machine.config)
    notes: list[str] = []
    earlier_logs: dict[int, str] = {}
    if submission.options.get("skip_done"):
        batch, notes, earlier_logs = await _skip_done(machine.db.reader, batch)
    given = [
        submission.options,
        *({**submission.options, **e.options} for e in submission.entries if e.options),
    ]
    notes += dict.fromkeys(note for options in given for note in shortfalls(options, slurm=on_slurm))
    vetted = await admitting.vet(machine, batch, dry_run=dry_run) if on_slurm and batch.jobs else None
    notes += vetted.notes if vetted else []
    if any(job.needs or job.after for job in batch.jobs):
        await asyncio.to_thread(linking.form_gangs, batch.jobs, gate.as_seen_by(caller.uid), caller.uid)
    # First without the lock, so that a flood is refused before any of it is written.
    await gate.check_backlog(machine.db.reader, caller.uid, [job.terms.request for job in batch.jobs])
    if dry_run or not batch.jobs:
        scripts = await admitting.rehearse(machine, batch, vetted) if vetted else []
        return Admitted(None, range(0), batch.jobs, notes, earlier_logs, scripts)
    machine.disk.require_room()

    async def store(db: Connection) -> Admitted:
        if earlier := await _earlier(db, caller, receipt):
            return earlier
        number, ids = await batches.add(db, batch, receipt, time.time())
        await gate.check_backlog(db, caller.uid)
        if vetted:
            await slurm.enrol(db, number, vetted.site)
        return Admitted(number, ids, notes=notes)

    admitted = await machine.db.transact(store)
    if vetted:
        machine.cluster.used.set()
    machine.announce_arrival()
    return admitted


async def _skip_done(db: Connection, batch: NewBatch) -> tuple[NewBatch, list[str], dict[int, str]]:
    """The rest of the batch, notes, and the `log_copy` of the success that stands for each skipped job."""
    successes = await batches.successes(db, {job.identity for job in batch.jobs})
    done = {
        index: found.pop() for index, job in enumerate(batch.jobs) if (found := successes.get(job.identity))
    }
    kept = await asyncio.to_thread(linking.still_to_run, batch.jobs, done)
    skipped = {index: done[index] for index in done.keys() - kept}
    steps = [
        job.entry.line or 0
        for index in (skipped if kept else ())
        if not (job := batch.jobs[index]).terms.request.gpus
        and job.entry.stage > batch.jobs[kept[0]].entry.stage
    ]
    rest = replace(batch, jobs=await asyncio.to_thread(linking.only, batch.jobs, kept))
    return rest, [out_of_turn(steps)] if steps else [], {index: log for index, log in skipped.items() if log}


async def _earlier(db: Connection, caller: Caller, receipt: Receipt | None) -> Admitted | None:
    found = await batches.find_receipt(db, caller.uid, receipt.key) if receipt else None
    if found is None:
        return None
    if found[1] != receipt:
        raise ConflictError(
            f"Idempotency-Key: it was used for batch {found[0]}, which differs. Use a new key."
        )
    return Admitted(found[0], await batches.ids_of(db, found[0]))


def out_of_turn(lines: Sequence[int]) -> str:
    return (
        f"later steps of the list (line {format_ids(lines)}) have already run, and do not run again. If they changed "
        "files that the jobs above them read, as `cp` or `sed -i` may, cancel these jobs and put the files back first."
    )


def _prepare(
    submission: Submission, caller: Caller, gate: Gate, after: linking.After, config: Config
) -> NewBatch:
    if len(submission.entries) > MAX_BATCH_JOBS:
        raise TooLargeError(f"commands: a batch holds at most {MAX_BATCH_JOBS:,} jobs. Split it.")
    for step, setup in enumerate(submission.setups):
        if _NOT_TEXT.search(setup.text) or (setup.parent is not None and setup.parent >= step):
            raise InputError(f"setups[{step}]: it must be text without NUL, and come after its parent.")
    options: dict[str, Any] = overlay(config.defaults, submission.options)
    cwd, env = gate.folder(options.get("cwd", caller.home)), options.get("env", {})
    known: dict[str, tuple[Terms, str, str]] = {}
    turns: Counter[Likeness] = Counter()
    jobs = []
    for index, entry in enumerate(submission.entries):
        try:
            _check(entry, len(submission.setups), on_slurm=bool(options.get("slurm")))
            linking.check_needs(submission.entries, index)
            own = (
                {**entry.options, "service": True} if entry.extras and entry.extras.service else entry.options
            )
            key = json.dumps(own, sort_keys=True) if own else ""
            if key not in known:
                whole = overlay(options, own)
                if options.get("slurm"):
                    whole |= admitting.from_config(config.slurm.defaults, options, entry)
                terms = _terms(whole, own, gate, after, caller.uid)
                assignments = _assignments(env | dict(terms.env or {}))
                known[key] = (terms, assignments, f"{caller.uid}\0{terms.cwd or cwd}\0{assignments}\0")
        except InputError as error:
            where = (
                f"{submission.source}:{entry.line}"
                if submission.source and entry.line
                else f"commands[{index}]"
            )
            raise type(error)(
                f"{where}: {error}" if entry.line or len(submission.entries) > 1 else str(error)
            ) from None
        terms, assignments, owner = known[key]
        expanded = assignments + (entry.expanded or entry.command) if assignments else entry.expanded
        turn = 0
        if terms.request.learns:
            like = likeness(expanded or entry.command, terms.cwd or cwd, terms.request.gpus)
            turn = turns[like]
            turns[like] += 1
        digest = hashlib.blake2b(f"{owner}{entry.context}\0{entry.command}".encode(), digest_size=7)
        jobs.append(
            NewJob(
                entry, terms, expanded, int.from_bytes(digest.digest(), "big"), turn, entry.needs, terms.after
            )
        )
    base = {"HOME": caller.home, "USER": caller.name, "LOGNAME": caller.name, "PATH": config.path}
    return NewBatch(
        caller=caller,
        name=options.get("name", "batch"),
        cwd=cwd,
        env=base | dict(submission.inherited_env) | env,
        given=list(env),
        umask=submission.umask,
        ulimits=submission.ulimits,
        max_workers=options.get("max_workers"),
        keep_going=options.get("keep_going", False),
        notify=options.get("notify"),
        setups=submission.setups,
        jobs=jobs,
    )


def _check(entry: Entry, setups: int, *, on_slurm: bool) -> None:
    if not entry.command.strip():
        raise InputError("the command is empty. Give one, or leave it out.")
    if _NOT_TEXT.search(f"{entry.command}{entry.expanded}{entry.context}"):
        raise InputError("the command holds a NUL or bytes that are not UTF-8. Remove them.")
    if len(entry.command.encode()) > MAX_COMMAND_BYTES:
        raise TooLargeError(
            f"the command is longer than {format_size(MAX_COMMAND_BYTES)}. Put it in a script."
        )
    if entry.extras and (service := entry.extras.service):
        for probe in filter(None, (service.ready, service.live)):
            if isinstance(probe.port, str) and probe.port not in service.ports:
                raise InputError(f"service: a check names the port {probe.port!r}. Add that to `ports`.")
    if entry.extras and entry.extras.script and not on_slurm:
        raise InputError("script: only Slurm takes one as it is. Give `slurm`, or leave it out.")
    if entry.extras and entry.extras.alarm and on_slurm:
        raise InputError("alarm: with `slurm`, give `sbatch` the option signal=B:USR1@60 instead.")
    if entry.setup is not None and entry.setup >= setups:
        raise InputError(f"there is no set-up step {entry.setup}. Name one of `setups`.")


def _terms(
    options: Mapping[str, Any], own: Mapping[str, Any], gate: Gate, after: linking.After, uid: int
) -> Terms:
    return Terms(
        request=gate.request(options, uid),
        priority=options.get("priority", 0),
        held=options.get("hold", False),
        not_before=options.get("begin") or None,
        after=tuple(
            Need(*span, on)
            for name, on in AFTER.items()
            if name in options
            for span in after[tuple(options[name])]
        ),
        name=own.get("name"),
        cwd=gate.folder(own["cwd"]) if "cwd" in own else None,
        env=own.get("env") or None,
    )


def _assignments(env: Mapping[str, str]) -> str:
    """`--env` as the shell would write it before a command, so that it counts toward likeness."""
    text = "".join(f"{name}={shlex.quote(value)} " for name, value in sorted(env.items()))
    return text.encode(errors="backslashreplace").decode()
