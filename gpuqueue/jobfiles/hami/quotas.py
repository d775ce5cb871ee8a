"""A ResourceQuota, as the lines of the config that do the same."""

import json
import re
from collections.abc import Callable

from gpuqueue.jobfiles.hami.fields import Fields
from gpuqueue.jobfiles.hami.resources import GPU_CORES, GPU_MEM, GPUS, gpu_bytes, quantity
from gpuqueue.model.units import MIB

_KEYS: dict[str, tuple[str, Callable[[str], int]]] = {
    **dict.fromkeys(GPUS, ("gpus", quantity)),
    **dict.fromkeys(GPU_MEM, ("gpu_mem", gpu_bytes)),
    **dict.fromkeys(GPU_CORES, ("gpu_cores", quantity)),
    "cpu": ("cpus", quantity),
    "memory": ("mem", quantity),
    "pods": ("running", quantity),
}


def config_lines(quota: Fields) -> str:
    """A namespace's quota is for all of its pods together, as a group's is for its members."""
    hard, limits = quota.part("spec").part("hard"), dict[str, int]()
    for name in hard.names:
        if known := _KEYS.get(re.sub(r"^(requests\.|limits?\.|count/)", "", name)):
            key, parse = known
            if (value := hard.get(name, parse)) is not None:
                limits[key] = min(value, limits.get(key, value))
    group = quota.part("metadata").text("namespace") or "default"
    table = "default" if group == "default" else f"group.{group if group.isalnum() else json.dumps(group)}"
    lines = (f"{key} = {_size(value) if 'mem' in key else value}" for key, value in limits.items())
    return "\n".join([f"[quota.{table}]", *lines])


def _size(size: int) -> str:
    mebibytes = max(1, size // MIB)
    return f'"{mebibytes}M"' if mebibytes % 1024 else f'"{mebibytes // 1024}G"'
