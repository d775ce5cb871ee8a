"""Checking a new batch against the cluster, and showing its scripts for a dry run."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gpuqueue.daemon.dispatch.dependants import settle_gates
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.slurm.cluster import Facts
from gpuqueue.daemon.slurm.dependencies import dependency
from gpuqueue.daemon.slurm.feeding import environment_for, gather
from gpuqueue.model.batch import NewBatch
from gpuqueue.model.errors import InputError
from gpuqueue.model.extras import Extras
from gpuqueue.model.slurm import Array, Dependency, Member, Site
from gpuqueue.model.submission import Entry
from gpuqueue.runners.slurm.commands import RefusedError, Slurm, SlurmError, find_site
from gpuqueue.runners.slurm.directives import options_for
from gpuqueue.runners.slurm.script import render
from gpuqueue.store import batches, slurm
from gpuqueue.store.database import Connection

_PATIENCE = 5.0
_MOST_CHECKS = 8
_NO_SLURM = "sbatch is not on your PATH"


@dataclass(frozen=True)
class Vetted:
    site: Site
    facts: Facts
    notes: list[str]


class _RehearsedError(Exception):
    """Rolls the transaction back."""


def require_own_queue(machine: Machine) -> None:
    if machine.instance.shared:
        raise InputError(
            "--slurm: the machine's queue cannot submit in your name. Use one of your own for the cluster, "
            "as with GPUQUEUE_HOME=~/gpuqueue-slurm."
        )


def from_config(defaults: Mapping[str, Any], batch: Mapping[str, Any], entry: Entry) -> dict[str, Any]:
    """What the config adds to a job's options. Those for sbatch add up, and a script's own win over the config's."""
    script = entry.extras and entry.extras.script
    own: Mapping[str, Any] = entry.options
    extra = [
        o for o in defaults.get("sbatch", ()) if not (script and o[2:].partition("=")[0] in script.options)
    ]
    extra += [*batch.get("sbatch", ()), *own.get("sbatch", ())]
    unset = {name: value for name, value in defaults.items() if name not in {**batch, **own, "sbatch": None}}
    return unset | ({"sbatch": extra} if extra else {})


async def vet(machine: Machine, batch: NewBatch, *, dry_run: bool) -> Vetted:
    """Refuses what Slurm would. If Slurm does not answer, the batch is taken on trust."""
    if (site := await asyncio.to_thread(find_site, batch.env)) is None:
        if not dry_run:
            raise InputError(
                f"--slurm: {_NO_SLURM}. Add the jobs on a login node, after any `module load slurm`."
            )
        return Vetted(Site((), ()), Facts(), [f"{_NO_SLURM}, so Slurm has not checked these jobs."])
    cluster, facts, notes = Slurm(site, _PATIENCE), Facts(), []
    # The last of each kind, since that has the highest index of a script's array.
    kinds = {(job.terms.request, job.terms.priority): job for job in batch.jobs}
    try:
        facts = await machine.cluster.facts(site, cluster)
        for job in list(kinds.values())[:_MOST_CHECKS]:
            cwd, request = job.terms.cwd or batch.cwd, job.terms.request
            member = Member(0, "", cwd, {}, None, "", job.entry.extras or Extras())
            array = facts.fitted(Array([member], batch.name, 0, request, job.terms.priority, None, 0, ()))
            script = f"#!/bin/bash\n{array.directives or ''}:\n"
            doubt = await cluster.check(options_for(array), script, environment_for(batch.env, array), cwd)
            notes += [doubt] if doubt and doubt not in notes else []
    except RefusedError as error:
        where = f"the job of line {job.entry.line}" if job.entry.line and len(kinds) > 1 else "these jobs"
        raise InputError(
            f"Slurm refuses {where}: {error}. It was asked for {' '.join(options_for(array))}; "
            "`sinfo` shows what there is."
        ) from None
    except SlurmError as error:
        notes.append(f"Slurm does not answer ({error}). The jobs go to it, unchecked, when it does.")
    if machine.config.log_cap:
        notes.append("the config's log_cap does not bind jobs on Slurm.")
    return Vetted(site, facts, notes)


async def rehearse(machine: Machine, batch: NewBatch, vetted: Vetted) -> list[str]:
    """The scripts of a batch, from storing it and sending it in a transaction that is never committed."""
    jobs = [
        replace(job, terms=replace(job.terms, held=False)) if job.terms.held else job for job in batch.jobs
    ]
    arrays: list[Array] = []
    with suppress(_RehearsedError):
        async with machine.db.transaction() as db:
            number, _ = await batches.add(db, replace(batch, jobs=jobs), None, time.time())
            await slurm.enrol(db, number, vetted.site)
            await settle_gates(db)
            arrays = await _arrays(db, number, vetted)
            raise _RehearsedError
    return await asyncio.to_thread(lambda: [render(array) for array in arrays])


async def _arrays(db: Connection, batch: int, vetted: Vetted) -> list[Array]:
    given, arrays = await slurm.inheritance(db, batch), list[Array]()
    for _, kind in await slurm.unsent_kinds(db):
        while kind.batch == batch and (found := await gather(db, kind, given, vetted.facts.largest_array)):
            sent = {each.token: each for each in await slurm.consignments(db) if each.site == vetted.site}
            after = await dependency(db, found[0], sent)
            arrays.append(vetted.facts.fitted(replace(found[1], dependency=after or Dependency())))
            await slurm.consign(db, stand_in := f"SCRIPT{len(arrays)}", batch, arrays[-1])
            await slurm.amend(db, stand_in, slurm_id=stand_in)
    return arrays
