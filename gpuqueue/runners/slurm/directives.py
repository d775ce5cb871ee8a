"""A request as options of `sbatch`, and what of it Slurm cannot honour."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuqueue.model.errors import InputError
from gpuqueue.model.extras import Script
from gpuqueue.model.options import OPTIONS, Options
from gpuqueue.model.request import Request
from gpuqueue.model.selection import format_ids
from gpuqueue.model.slurm import Array
from gpuqueue.model.units import MIB

_REFUSED = {
    "gpu_pool": "Slurm picks the GPUs. Use --gpu-type, or --sbatch nodelist=NAME.",
    "numa": "Slurm picks the cores. Use --sbatch gres-flags=enforce-binding.",
    "image": "containers differ from cluster to cluster. Start yours in the command, or use --no-container.",
    "service": "services need a machine that the queue schedules. Start the server in the job's own command.",
}
_OF_SHARING = ("gpu_mem", "per_gpu", "gpu_cores", "max_used_ratio", "placement")
_OF_SLURM = ("partition", "account", "qos", "sbatch")


def for_slurm(request: Request) -> Request:
    """Without what only this machine's scheduler can use."""
    for name, way_out in _REFUSED.items():
        if getattr(request, name) != getattr(Request, name):
            raise InputError(f"{OPTIONS[name].flag if name in OPTIONS else name}: with --slurm, {way_out}")
    return replace(request, **{name: getattr(Request, name) for name in _OF_SHARING})


def for_this_machine(request: Request) -> Request:
    if (request.nodes or 1) > 1:
        raise InputError(f"it asks for {request.nodes} nodes, and this machine is one. Use --slurm.")
    return replace(request, nodes=None, **dict.fromkeys(_OF_SLURM))  # type: ignore[arg-type]


def shortfalls(given: Options, *, slurm: bool) -> Iterator[str]:
    """Sentences on the options that do less than they say."""
    unused = [OPTIONS[name].flag for name in (_OF_SHARING if slurm else _OF_SLURM) if name in given]
    if unused:
        cause = "Slurm hands out whole GPUs" if slurm else "the jobs run on this machine, without --slurm"
        yield f"{cause}, so this has no effect: {', '.join(unused)}."
    if slurm and isinstance(limit := given.get("time"), int | float) and limit % 60:
        yield "Slurm counts time in minutes, so --time is rounded up."
    if slurm and isinstance(priority := given.get("priority"), int) and priority > 0:
        yield "Slurm lets you lower a priority and not raise it, so a --priority above 0 only submits a job sooner."


def options_for(array: Array) -> list[str]:
    """For an `#SBATCH` script, only those that replace its own."""
    request, script, indices = array.request, array.members[0].extras.script, array.indices
    throttle = f"%{array.at_once}" if array.at_once else ""
    gpus = _gpus(request, script)
    options: dict[str, object] = {
        "job-name": None
        if script and "job-name" in script.options and script.name == array.name
        else re.sub(r"[^\w.+-]", "_", array.name)[:200],
        "array": indices and format_ids(indices, len(indices)).replace(" ", "") + throttle,
        "nodes": request.nodes if script else request.nodes or 1,
        "ntasks-per-node": 1 if request.nodes and not script else None,
        **gpus,
        "cpus-per-task": request.cpus,
        "mem": request.mem and f"{math.ceil(request.mem / MIB)}M",
        "time": request.time and math.ceil(request.time / 60),
        "nice": -array.priority if array.priority < 0 else None,
        "begin": array.delay and array.delay > 0 and f"now+{math.ceil(array.delay)}",
        "dependency": array.dependency.terms,
        "kill-on-invalid-dep": array.dependency.terms
        and "no",  # the queue decides, since it may retry the other
        "partition": request.partition,
        "account": request.account,
        "qos": request.qos,
    }
    # A job that Slurm started again would run twice. The queue does its own retries. And a `#PBS` line
    # inside a command would count as a directive.
    fixed = [] if script else ["--export=ALL", "--no-requeue", "--ignore-pbs"]
    own = [f"--{name}={value}" for name, value in options.items() if value]
    return own + fixed + [_beside_gpus(option, gpus.get("gres")) for option in request.sbatch or ()]


def _gpus(request: Request, script: Script | None) -> dict[str, str]:
    if script and request.gpus == script.gpus and not request.gpu_type:
        return {}
    if any(option.startswith(("--gpus=", "--gpus-per-")) for option in request.sbatch or ()):
        return {}
    asked = ":".join(filter(None, [request.gpu_type, str(request.gpus)]))
    # Only the same spelling replaces a script's own.
    for name in {"gpus", "gpus-per-node", "gpus-per-task"}.intersection(script.options if script else ()):
        return {name: asked}
    return {"gres": f"gpu:{asked}"} if request.gpus else {"gres": "none"} if script else {}


def _beside_gpus(option: str, gpus: object) -> str:
    """A later --gres replaces an earlier one, and one for scratch space is not meant to."""
    adds = gpus and option.startswith("--gres=") and not re.search(r"[=,](gpu|shard|mps)\b", option)
    return f"{option},{gpus}" if adds else option


def gpu_type_among(wanted: str, types: Sequence[str] | None) -> str:
    """Slurm's name for it, of the cluster's `types` if they are known."""
    if types is None:
        found = [wanted] if re.fullmatch(r"[\w.+-]+", wanted) else []
    else:
        words = [_plain(word) for word in wanted.split(",")]
        allowed, barred = [w for w in words if w[:1] != "!"], [w[1:] for w in words if w[:1] == "!"]
        found = [name for name in types if name.lower() == wanted.lower()] or [
            name
            for name in types
            if any(word in _plain(name) for word in allowed or [""])
            and not any(word in _plain(name) for word in barred)
        ]
    if len(found) != 1:
        choice = f"Choose from {', '.join(found or types)}" if types else "Use --sbatch constraint=FEATURE"
        raise InputError(f"--gpu-type: Slurm takes one type, and {wanted!r} matches {len(found)}. {choice}.")
    return found[0]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())
