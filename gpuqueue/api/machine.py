"""The routes about the GPUs and the daemon itself."""

import os
import signal

from fastapi import APIRouter, Request

from gpuqueue import __version__
from gpuqueue.api import answers, views
from gpuqueue.api.bodies import GpuChoice
from gpuqueue.api.parameters import TheCaller, TheMachine
from gpuqueue.daemon.checkup import check_up
from gpuqueue.daemon.controls import set_paused
from gpuqueue.daemon.lifecycle import reload
from gpuqueue.model.units import format_moment

router = APIRouter(tags=["machine"])


@router.get("/v1/gpus")
async def list_gpus(machine: TheMachine) -> answers.Gpus:
    """The GPUs, and who is on them."""
    await machine.monitor.refresh(patience=1.0)
    return views.gpus(machine)


@router.post("/v1/gpus/pause")
async def pause(machine: TheMachine, caller: TheCaller, body: GpuChoice | None = None) -> answers.Gpus:
    """Start nothing new, on these GPUs or anywhere."""
    caller.require_admin("pause GPUs")
    await set_paused(machine, [str(gpu) for gpu in body.gpus] if body else [], paused=True)
    return views.gpus(machine)


@router.post("/v1/gpus/resume")
async def resume(machine: TheMachine, caller: TheCaller, body: GpuChoice | None = None) -> answers.Gpus:
    """Lift the pause on these GPUs, or every pause."""
    caller.require_admin("lift a pause")
    await set_paused(machine, [str(gpu) for gpu in body.gpus] if body else [], paused=False)
    return views.gpus(machine)


@router.get("/healthz")
async def get_health() -> answers.Health:
    """The daemon answers."""
    return answers.Health()


@router.get("/v1/daemon")
async def get_daemon(machine: TheMachine) -> answers.Daemon:
    """Which daemon this is."""
    return answers.Daemon(
        pid=os.getpid(),
        version=__version__,
        home=str(machine.instance.home),
        gpus=machine.config.gpus,
        started_at=format_moment(machine.started_at),
    )


@router.get("/v1/daemon/checks")
async def check_daemon(machine: TheMachine) -> answers.Checks:
    """What `gpuqueue doctor` shows."""
    await machine.monitor.refresh(patience=3.0)
    return answers.Checks(checks=await check_up(machine))


@router.post("/v1/daemon/reload")
async def reload_config(machine: TheMachine, caller: TheCaller, request: Request) -> answers.Reloaded:
    """Read the config again. A bad one is refused, and the old one stays."""
    caller.require_admin("reload the config")
    return answers.Reloaded(notes=await reload(machine, request.app.state.ports.apply))


@router.post("/v1/daemon/stop", status_code=202)
async def stop_daemon(machine: TheMachine, caller: TheCaller) -> answers.Daemon:
    """Stop the daemon. Its jobs run on."""
    caller.require_admin("stop the daemon")
    signal.raise_signal(signal.SIGTERM)
    return await get_daemon(machine)
