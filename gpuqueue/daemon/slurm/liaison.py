"""The daemon's two tasks for Slurm. One reads the nodes' claims, so that it never waits for the controller."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable

from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.slurm import records
from gpuqueue.daemon.slurm.cluster import ROUTINE, SOON
from gpuqueue.daemon.slurm.feeding import Feeder
from gpuqueue.daemon.slurm.polling import Poller
from gpuqueue.model.errors import StorageError
from gpuqueue.model.slurm import Site
from gpuqueue.runners.slurm.claims import index_of
from gpuqueue.runners.slurm.commands import SlurmError
from gpuqueue.store import slurm
from gpuqueue.waiting import wait_for

log = logging.getLogger(__name__)

_PACE = 0.5
_REST = 10  # times as long as reading the folders took, which spares a busy file server
_AT_A_TIME = 200  # tasks in one transaction


class Liaison:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._known: dict[str, set[str]] = {}  # by token, the names in its folder that have been dealt with
        self._sites: dict[Site, tuple[Poller, Feeder]] = {}
        self._asked_at = -math.inf
        self._fed, self._swept = asyncio.Event(), asyncio.Event()  # each is set by the next change
        self._caught_up = asyncio.Event()

    async def run(self) -> None:
        m = self._machine
        if await slurm.is_used(m.db.reader):
            m.cluster.used.set()
        await m.cluster.used.wait()
        self._fed.set()
        self._swept.set()
        await asyncio.gather(self._repeat(self._read_claims), self._repeat(self._talk))

    async def _repeat(self, step: Callable[[], Awaitable[bool]]) -> None:
        """`step` says whether anything is with Slurm. If not, only a change calls for another."""
        faults = self._machine.cluster.faults
        while True:
            change, busy = self._machine.changed.next, True
            try:
                busy = await step()
                faults.pop(step.__name__, None)
            except Exception as error:
                if faults.get(step.__name__) != str(error):
                    log.error(
                        "Slurm's jobs: %s", error, exc_info=not isinstance(error, StorageError | OSError)
                    )
                faults[step.__name__] = str(error)
                await asyncio.sleep(self._machine.config.slurm.poll * SOON)
            await (asyncio.sleep(_PACE) if busy else wait_for(change, None))

    async def _read_claims(self) -> bool:
        m = self._machine
        tokens = await slurm.tokens(m.db.reader)
        self._known = {token: self._known.get(token, set()) for token in tokens}
        began = time.monotonic()
        listed = await asyncio.to_thread(
            lambda: {token: records.claims_of(m, token).names() for token in tokens}
        )
        rest = _REST * (time.monotonic() - began)
        for token, names in listed.items():
            news = sorted({i for name in names - self._known[token] if (i := index_of(name)) is not None})
            for start in range(0, len(news), _AT_A_TIME):
                async with m.db.transaction() as db:
                    for task in (found := await slurm.tasks(db, token, news[start : start + _AT_A_TIME])):
                        await records.catch_up(m, db, task.job)
                if found:
                    m.announce()
            self._known[token] = names
        if self._swept.is_set():
            change = m.changed.next
            if await slurm.unwanted(m.db.reader):
                async with m.db.transaction() as db:
                    await records.withdraw(m, db, await slurm.unwanted(db))
                m.announce()
            self._swept = change
        self._caught_up.set()
        await asyncio.sleep(min(rest, m.config.slurm.poll * SOON))
        return bool(tokens)

    async def _talk(self) -> bool:
        m, cluster = self._machine, self._machine.cluster
        await self._caught_up.wait()
        due = time.monotonic() - self._asked_at >= m.config.slurm.poll * cluster.urgency
        if due or self._fed.is_set():
            busy = {each.site for each in await slurm.consignments(m.db.reader)}
            if due and (asked := {*busy, *cluster.silent, *(site for site, _ in cluster.full)}):
                cluster.urgency = ROUTINE
                for site in asked:
                    await self._with(site, self._poll(site))
                self._asked_at = time.monotonic()
            change = m.changed.next
            kinds = await slurm.unsent_kinds(m.db.reader)
            for site in busy.union(site for site, _ in kinds) - cluster.silent.keys():
                await self._with(site, self._of(site)[1].feed([kind for own, kind in kinds if own == site]))
            self._fed = change
        return bool(cluster.silent or cluster.full or await slurm.tokens(m.db.reader))

    def _of(self, site: Site) -> tuple[Poller, Feeder]:
        if site not in self._sites:
            self._sites[site] = Poller(self._machine, site), Feeder(self._machine, site)
        return self._sites[site]

    async def _poll(self, site: Site) -> None:
        poller, feeder = self._of(site)
        await poller.poll()
        feeder.try_more()
        if self._machine.cluster.silent.pop(site, None):
            log.info("Slurm answers again")

    async def _with(self, site: Site, work: Awaitable[None]) -> None:
        cluster = self._machine.cluster
        try:
            await work
        except SlurmError as error:
            if site not in cluster.silent:
                log.warning("Slurm does not answer: %s", error)
                cluster.ask(SOON)
            cluster.silent[site] = str(error)
