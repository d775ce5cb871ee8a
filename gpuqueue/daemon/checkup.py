"""What `doctor` reports: whether this machine lets the daemon keep its promises."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gpuqueue import __version__
from gpuqueue.daemon.config import load_config
from gpuqueue.daemon.home import network_warning
from gpuqueue.daemon.machine import Machine
from gpuqueue.model.errors import InputError
from gpuqueue.model.units import plural
from gpuqueue.runners.local import find_bash
from gpuqueue.runners.tree import can_tag, mark_of

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str


async def check_up(machine: Machine) -> list[Check]:
    return [*_host(machine), await _containment(machine), *_slurm(machine), *_gpus(machine)]


def _slurm(machine: Machine) -> list[Check]:
    """Nothing, until the queue has been given a job for it."""
    if trouble := machine.cluster.trouble:
        return [Check("Slurm", "problem", trouble)]
    if not machine.cluster.used.is_set():
        return []
    return [Check("Slurm", "ok", f"its nodes keep their logs in {machine.instance.jobs.resolve()}")]


async def _containment(machine: Machine) -> Check:
    try:
        controllers = await machine.runner.controllers()
    except OSError as error:
        detail = f"the launcher at {machine.runner.launcher} does not work ({error}), so no job can start."
        return Check("limits", "problem", f"{detail} Run `gpuqueue service install` again.")
    if not controllers:
        cause = (
            "cgroup v2 is not delegated here" if machine.runner.launcher else "the service would add cgroups"
        )
        detail = (
            f"a subreaper ends each job's processes; --cpus only pins, and --mem is not enforced ({cause})"
        )
        return Check("limits", "warning" if machine.instance.shared else "ok", detail)
    missing = [flag for flag, name in (("--mem", "memory"), ("--cpus", "cpu")) if name not in controllers]
    if missing:
        detail = f"each job has a cgroup, but only with {', '.join(controllers)}: {' and '.join(missing)} not enforced"
        return Check("limits", "warning", detail)
    return Check(
        "limits", "ok", "each job has a cgroup: --mem and --cpus are enforced, and nothing escapes a cancel"
    )


def _host(machine: Machine) -> Iterator[Check]:
    instance = machine.instance
    if machine.stall:
        yield Check("daemon", "problem", f"nothing can start: {machine.stall}")
    else:
        yield Check("daemon", "ok", f"version {__version__}, pid {os.getpid()}, log in {instance.log}")
    yield _config(machine)
    warning = network_warning(instance.home)
    yield Check("state", "warning" if warning else "ok", warning or str(instance.home))
    bash = find_bash()
    yield Check("bash", "ok" if bash else "problem", bash or "not found, and jobs run under it. Install it.")
    cores, nice = len(machine.snapshot().cores), os.nice(0)
    host = f"jobs may use {plural(cores, 'core')} of {os.cpu_count()}, at nice {nice}"
    if not machine.runner.launcher and (nice > 0 or cores != os.cpu_count()):
        yield Check(
            "host", "warning", f"{host}, like the command that started the daemon. A restart changes that."
        )
    else:
        yield Check("host", "ok", host)
    if not can_tag():
        yield Check(
            "processes",
            "problem",
            "the hard limit on file locks (ulimit -Hx) is not unlimited, so a job's processes cannot be marked: "
            "they are not measured, and outlive a killed supervisor. Lift the limit and restart the daemon.",
        )
    if instance.shared and mark_of(1) is None:
        yield Check(
            "processes",
            "problem",
            "/proc hides other users' processes (hidepid), so none can be measured or hold a reservation. "
            "Add the gpuqueue account to the group that /proc's gid= option names, and restart the service.",
        )


def _config(machine: Machine) -> Check:
    path = machine.instance.config
    try:
        changed = load_config(path, os.environ) != machine.config
    except InputError as error:
        return Check("config", "problem", str(error))
    if changed:
        return Check("config", "warning", f"{path} has changed. `gpuqueue daemon reload` applies it.")
    if strangers := machine.people.strangers():
        return Check(
            "config", "warning", f"{path} names {', '.join(strangers)}, which this machine does not know"
        )
    if (listen := machine.config.listen) and not machine.config.tls_cert and listen[0] not in _LOOPBACK:
        return Check(
            "config", "warning", "`listen` reaches the network without TLS, so tokens cross it in clear"
        )
    return Check("config", "ok", str(path) if path.exists() else f"defaults ({path} does not exist)")


def _gpus(machine: Machine) -> Iterator[Check]:
    reading, cards = machine.monitor.reading, machine.monitor.cards
    if machine.config.gpus == "none":
        yield Check("GPUs", "ok", "none, as configured; only jobs with --gpus 0 can run")
        return
    if reading is None or reading.fault:
        fault = reading.fault if reading else "the driver has not answered yet."
        yield Check(
            "GPUs",
            "warning" if machine.cluster.used.is_set() else "problem",
            f"{fault} Jobs with --gpus 0 or --slurm can run, and GPUQUEUE_GPUS=sim:4x24G simulates GPUs.",
        )
        return
    yield Check("GPUs", "ok", f"{plural(len(cards), 'GPU')}, read through {reading.source}")
    yield from (Check(f"GPU {card.gpu.index}", "problem", card.gpu.fault) for card in cards if card.gpu.fault)
    if machine.monitor.pids_hidden or any(gpu.processes is None and not gpu.fault for gpu in reading.gpus):
        yield Check(
            "memory",
            "warning",
            "the driver cannot attribute memory to processes here, as in a container without the host's pids. "
            "Jobs are charged what they declare, and measured only while alone on a GPU.",
        )
    elif machine.monitor.pids_hidden is None:
        yield Check(
            "memory", "ok", "no process has been on a GPU yet; whether it can be measured shows once one is"
        )
    else:
        yield Check("memory", "ok", "the driver attributes GPU memory to processes")
    enforced = "MPS runs, and is given each job's --gpu-mem and --gpu-cores"
    yield Check(
        "sharing",
        "ok",
        enforced if reading.mps else "shares are accounted, not enforced (MPS is not running)",
    )
