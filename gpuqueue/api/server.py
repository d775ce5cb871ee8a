"""The daemon's process. `python -m gpuqueue.api.server` is how a client starts it in the background."""

import asyncio
import logging
import os
import signal
import sys
from logging.handlers import RotatingFileHandler

import uvicorn

from gpuqueue import __version__
from gpuqueue.api.app import create_app
from gpuqueue.daemon import home
from gpuqueue.daemon.config import Config, load_config
from gpuqueue.daemon.lifecycle import open_machine
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.watching import Watching
from gpuqueue.model.errors import QueueError, UnavailableError
from gpuqueue.model.instance import Instance
from gpuqueue.model.units import MIB

log = logging.getLogger("gpuqueue.daemon")


class _Server(uvicorn.Server):
    def __init__(self, machine: Machine, tasks: list["asyncio.Task[None]"]) -> None:
        headers = [("Gpuqueue-Version", __version__), ("Gpuqueue-Gpus", machine.config.gpus)]
        watching = Watching(machine)
        tasks.append(asyncio.create_task(watching.run()))
        super().__init__(
            uvicorn.Config(
                create_app(machine, watching),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                headers=headers,
                timeout_graceful_shutdown=2,
                h11_max_incomplete_event_size=4 * MIB,  # a selection of many ids is a long URL
            )
        )
        self._machine, self._tasks = machine, tasks

    async def on_tick(self, counter: int) -> bool:
        machine = self._machine
        # With the lock file gone, a second daemon could start on the same GPUs.
        orphaned = counter % 10 == 0 and not machine.instance.lock.exists()
        if await super().on_tick(counter) or orphaned or any(task.done() for task in self._tasks):
            machine.closing = True
            machine.changed.send()
        return machine.closing


def serve(instance: Instance, *, foreground: bool) -> None:
    config = load_config(instance.config, os.environ)
    os.umask(0o077)
    try:
        with home.claim(instance):
            handlers: list[logging.Handler] = [RotatingFileHandler(instance.log, "a", 5 * MIB, 3, "utf-8")]
            handlers += [logging.StreamHandler()] * foreground
            logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
            logging.getLogger("gpuqueue").setLevel(logging.INFO)
            if warning := home.network_warning(instance.home):
                print(f"gpuqueue: {warning}", file=sys.stderr)
            asyncio.run(_serve(instance, config, foreground))
    except OSError as error:
        where = error.filename or instance.home
        raise UnavailableError(
            f"the daemon cannot use {where}: {error.strerror}. Fix that, or set GPUQUEUE_HOME."
        ) from None


async def _serve(instance: Instance, config: Config, foreground: bool) -> None:
    async with open_machine(instance, config) as (machine, tasks):
        server = _Server(machine, tasks)
        # uvicorn raises a signal again once it has stopped, which must not cut the rest of the shutdown short.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, server.handle_exit)
        with home.listen(instance) as listener:
            log.info("gpuqueue %s (pid %d) listens on %s", __version__, os.getpid(), instance.socket)
            if not foreground:  # whoever started it reads standard error until this closes it
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            await server.serve([listener])
        for task in tasks:
            if task.done():
                log.critical("the daemon cannot go on", exc_info=task.exception())
                raise UnavailableError(
                    f"the daemon failed; its jobs run on. The details are in {instance.log}."
                )
    log.info("stopped; running jobs run on")


if __name__ == "__main__":
    try:
        serve(Instance.find(os.environ), foreground=False)
    except QueueError as error:
        print(f"gpuqueue: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
