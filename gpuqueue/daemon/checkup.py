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
from gpuqueue.runners.tree import can_tag


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str


def check_up(machine: Machine) -> Iterator[Check]:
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
    if nice > 0 or cores != os.cpu_count():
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
    yield from _gpus(machine)


def _config(machine: Machine) -> Check:
    path = machine.instance.config
    try:
        changed = load_config(path, os.environ) != machine.config
    except InputError as error:
        return Check("config", "problem", str(error))
    if changed:
        return Check(
            "config", "warning", f"{path} has changed. `gpuqueue daemon stop` applies it; jobs run on."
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
            "problem",
            f"{fault} Jobs with --gpus 0 can run, and GPUQUEUE_GPUS=sim:4x24G simulates GPUs.",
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
