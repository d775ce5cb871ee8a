"""One query for all jobs, and all that follows from its answer."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.slurm import records
from gpuqueue.daemon.slurm.cluster import SOON
from gpuqueue.model.slurm import Consignment, Site, Task
from gpuqueue.model.states import Reason, State
from gpuqueue.runners.slurm.commands import Listing, Place, Slurm, SlurmError, answer_in, is_submitting
from gpuqueue.runners.slurm.states import Sighting, is_conclusive
from gpuqueue.store import attempts, jobs, slurm
from gpuqueue.store.database import Connection


class Poller:
    def __init__(self, machine: Machine, site: Site) -> None:
        self._machine, self._site, self._slurm = machine, site, Slurm(site)
        # What Slurm did not list the last time, and this. Once is no proof: a slow controller may have it still.
        self._missed: set[str | Task] = set()
        self._missing: set[str | Task] = set()

    async def poll(self) -> None:
        """Raises SlurmError if Slurm did not answer, and then changes nothing."""
        m = self._machine
        sent = [each for each in await slurm.consignments(m.db.reader) if each.site == self._site]
        before = {each.token: await slurm.tasks(m.db.reader, each.token) for each in sent}
        listing = await self._slurm.listing()
        history = await self._history(sent, before, listing)
        self._missed, self._missing = self._missing, set()
        cancel: list[str] = []
        release: list[Task] = []
        for each in sent:
            async with m.db.transaction() as db:
                if each.slurm_id is None:
                    await self._trace(db, each, listing)
                    continue
                listed = listing.tasks.get(each.slurm_id, {})
                past = {index: seen for (number, index), seen in history.items() if number == each.slurm_id}
                await self._judge(
                    db, before[each.token], await slurm.tasks(db, each.token), {**past, **listed}
                )
                left = await slurm.tasks(db, each.token)
                release += [task for task, state in left.items() if task.held and state is State.QUEUED]
                cancel += await self._to_cancel(db, each, left, listed)
                if over := not left and all(seen.has_ended for seen in listed.values()):
                    await slurm.close(db, each.token)
            if over:
                records.claims_of(m, each.token).remove()
        m.announce()
        await self._order(cancel, release)

    async def _history(
        self, sent: list[Consignment], before: Mapping[str, Mapping[Task, State]], listing: Listing
    ) -> dict[Place, Sighting]:
        """The accounting is asked only about what the controller has forgotten, and the nodes left unclear."""
        ids = set()
        for each in sent:
            claims = records.claims_of(self._machine, each.token)
            listed = listing.tasks.get(each.slurm_id or 0, {})
            ends = (
                claims.end(task.index, task.runs) for task in before[each.token] if task.index not in listed
            )
            if each.slurm_id and not all(end and is_conclusive(end) for end in ends):
                ids.add(each.slurm_id)
        return await self._slurm.history(sorted(ids)) if ids else {}

    def _has_record(self, task: Task) -> bool:
        return bool(records.claims_of(self._machine, task.token).end(task.index, task.runs))

    def _is_gone(self, what: str | Task) -> bool:
        self._missing.add(what)
        self._machine.cluster.ask(SOON)
        return what in self._missed

    async def _trace(self, db: Connection, consignment: Consignment, listing: Listing) -> None:
        """After a crash or a timeout, which left open whether Slurm has it."""
        m, token = self._machine, consignment.token
        claims = records.claims_of(m, token)
        m.cluster.ask(SOON)
        busy = is_submitting(claims)
        if number := answer_in(claims) or listing.scripts.get(token):
            await slurm.amend(db, token, slurm_id=number)
        elif not busy and self._is_gone(token):
            # It may also have run and been forgotten. The claims tell, and stop it should it turn up yet.
            tasks = await slurm.tasks(db, token)
            await records.withdraw(
                m, db, [task for task, state in tasks.items() if state is not State.RUNNING], SOON
            )
            for task in await slurm.tasks(db, token):
                await records.conclude(m, db, task, None)
            await slurm.close(db, token)
            claims.remove()

    async def _judge(
        self,
        db: Connection,
        before: Mapping[Task, State],
        now: Mapping[Task, State],
        sightings: Mapping[int, Sighting],
    ) -> None:
        m, changed, hopeless = self._machine, [], []
        for task, state in now.items():
            seen = sightings.get(task.index)
            if before.get(task) is not state:  # the answer is older than that change
                m.cluster.ask(SOON)
            elif seen is None:
                if self._has_record(task) or self._is_gone(task):
                    await records.conclude(m, db, task, None)
            elif seen.has_ended:
                await records.conclude(m, db, task, seen)
            elif seen.waits and state is State.RUNNING:
                await records.finish(m, db, await jobs.get(db, task.job), seen)
            elif (
                seen.reason == "DependencyNeverSatisfied"
                and not (await jobs.get(db, task.job)).has_slurm_dependency
            ):
                hopeless.append(task)  # the queue knows better: the job that it needs may run again
            elif (seen.state, seen.reason, seen.is_held) != (task.state, task.reason, task.held):
                changed.append(replace(task, state=seen.state, reason=seen.reason, held=seen.is_held))
                if seen.is_held != task.held:
                    await _follow_hold(db, changed[-1])
            if state is State.RUNNING and seen and not seen.has_ended and self._has_record(task):
                m.cluster.ask(SOON)  # Slurm is still clearing up after it
        await slurm.note(db, changed)
        await records.withdraw(m, db, hopeless, SOON)

    async def _to_cancel(
        self,
        db: Connection,
        consignment: Consignment,
        left: Mapping[Task, State],
        listed: Mapping[int, Sighting],
    ) -> list[str]:
        stopping, wanted = await attempts.stopping(db), {task.index for task in left}
        strays = {index for index, seen in listed.items() if seen.waits} - wanted
        indices = sorted(strays | {task.index for task in left if task.job in stopping})
        whole = not consignment.is_array or listed.keys() <= set(indices)
        names = [str(consignment.slurm_id)] if whole else [f"{consignment.slurm_id}_{i}" for i in indices]
        return names if indices else []

    async def _order(self, cancel: list[str], release: list[Task]) -> None:
        """What fails here shows in the next answer, and is then done again or given up."""
        if cancel or release:
            self._machine.cluster.ask(SOON)
        with suppress(SlurmError):
            await self._slurm.cancel(cancel)
        if release:
            with suppress(SlurmError):
                await self._slurm.release([str(task.slurm_id) for task in release])
            async with self._machine.db.transaction() as db:
                await slurm.forget_holds(db, [task.job for task in release])


async def _follow_hold(db: Connection, task: Task) -> None:
    state = (await jobs.get(db, task.job)).state
    if task.held and state is State.QUEUED:
        detail = f"Slurm job {task.slurm_id} is {task.state} ({task.reason})"
        await jobs.move(db, [task.job], State.HELD, Reason.HOLD, time.time(), detail)
    elif not task.held and state is State.HELD:
        await jobs.move(db, [task.job], State.QUEUED, None, time.time())
