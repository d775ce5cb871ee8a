"""Putting the daemon's parts together, and taking them apart without touching the jobs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gpuqueue.daemon.attendance import Attendance
from gpuqueue.daemon.config import Config
from gpuqueue.daemon.disk import Disk
from gpuqueue.daemon.loop import Loop
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.monitor import Monitor
from gpuqueue.daemon.pruning import retain
from gpuqueue.daemon.running import Running
from gpuqueue.gpus.probe import Probe
from gpuqueue.model.instance import Instance
from gpuqueue.runners.local import LocalRunner
from gpuqueue.store import gpus
from gpuqueue.store.database import Database

_FIRST_READING_PATIENCE = 3.0


@asynccontextmanager
async def open_machine(
    instance: Instance, config: Config
) -> AsyncIterator[tuple[Machine, list["asyncio.Task[None]"]]]:
    """The running machine and its tasks. None of them ends by itself, unless something is badly wrong."""
    async with Database.open(instance.database) as db:
        probe = Probe(config.gpus, instance.home / "sim", config.driver_timeout)
        running: dict[int, Running] = {}
        machine = Machine(
            instance=instance,
            config=config,
            db=db,
            disk=Disk(instance.home),
            runner=LocalRunner(instance.jobs, config.grace, config.log_cap),
            monitor=Monitor(probe, config.headroom, running, await gpus.seen(db.reader, ever=False)),
            running=running,
            pauses=await gpus.pauses(db.reader),
            past_gpus=await gpus.seen(db.reader, ever=True),
        )
        attendance = Attendance(machine)
        await attendance.adopt()
        work = [machine.monitor.run(machine.wake.set), Loop(machine, attendance).run()]
        if config.retention:
            work.append(retain(machine, config.retention))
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
