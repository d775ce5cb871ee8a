"""Putting the daemon's parts together, and taking them apart without touching the jobs."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from gpuqueue.daemon.config import Config, load_config
from gpuqueue.daemon.disk import Disk
from gpuqueue.daemon.dispatch.attendance import Attendance
from gpuqueue.daemon.dispatch.loop import Loop
from gpuqueue.daemon.errands import Errands
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.monitor import Monitor
from gpuqueue.daemon.notifying import Notifying
from gpuqueue.daemon.people import People
from gpuqueue.daemon.pruning import retain
from gpuqueue.daemon.running import Running
from gpuqueue.daemon.slurm.liaison import Liaison
from gpuqueue.gpus.probe import Probe
from gpuqueue.model.errors import InputError
from gpuqueue.model.instance import Instance
from gpuqueue.runners.local import LocalRunner
from gpuqueue.store import gpus
from gpuqueue.store.database import Database

log = logging.getLogger(__name__)

_FIRST_READING_PATIENCE = 3.0
READ_AT_START = ("gpus", "driver_timeout")


@asynccontextmanager
async def open_machine(
    instance: Instance, config: Config, *, is_service: bool
) -> AsyncIterator[tuple[Machine, list["asyncio.Task[None]"]]]:
    """The running machine and its tasks. None of them ends by itself, unless something is badly wrong."""
    async with Database.open(instance.database) as db:
        probe = Probe(config.gpus, instance.home / "sim", config.driver_timeout)
        running: dict[int, Running] = {}
        runner = LocalRunner(instance.jobs, instance.launcher if is_service else None, shared=instance.shared)
        machine = Machine(
            instance=instance,
            config=config,
            db=db,
            disk=Disk(instance.home),
            runner=runner,
            errands=Errands(runner),
            monitor=Monitor(probe, config.headroom, running, await gpus.seen(db.reader, ever=False)),
            running=running,
            pauses=await gpus.pauses(db.reader),
            past_gpus=await gpus.seen(db.reader, ever=True),
            people=People(config),
        )
        attendance = Attendance(machine)
        await attendance.adopt()
        work = [
            machine.monitor.run(machine.wake.set),
            Loop(machine, attendance).run(),
            retain(machine),
            Notifying(machine).run(),
            Liaison(machine).run(),
        ]
        tasks = [asyncio.create_task(each) for each in work]
        try:
            await machine.monitor.refresh(_FIRST_READING_PATIENCE)
            yield machine, tasks
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            attendance.close()
            machine.runner.keep_spare(False)
            await probe.close()


async def reload(machine: Machine, listen: Callable[[Config], Awaitable[None]]) -> list[str]:
    """Takes up the config as it now is, whole or not at all. Returns what is worth saying of it."""
    old = machine.config
    try:
        config = load_config(machine.instance.config, os.environ)
        await listen(config)
    except InputError as error:
        raise InputError(f"{error} The old config stays in force.") from None
    kept = {key: getattr(old, key) for key in READ_AT_START if getattr(old, key) != getattr(config, key)}
    machine.config, machine.people = replace(config, **kept), People(config)
    machine.monitor.headroom = config.headroom
    machine.monitor.ask()
    machine.announce()
    log.info("the config was read again")
    notes = [f"`{key}` changes only when the daemon restarts; jobs run on through that." for key in kept]
    return notes + [
        f"the config names {who}, which this machine does not know." for who in machine.people.strangers()
    ]
