"""Makes torchrun, accelerate and deepspeed use the job's own GPUs and port, and reads how many they want."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpuqueue.jobfiles.devices import count_cards
from gpuqueue.jobfiles.lists.syntax import program
from gpuqueue.jobfiles.lists.vocabulary import LAUNCHER_MODULES, LAUNCHERS, WRAPPERS

PORT = "$GPUQUEUE_PORT"

# The flags that take no value, which is how the script is told from a flag's value.
_SWITCH = re.compile(
    r"m|q|module|standalone|run_path|cpu|multi_gpu|tpu|ipex|quiet|debug|same_network|downcast_bf16|force_multi"
    r"|save_pid|elastic_training|bind_cores_to_rank|virtual_local_rank|(no|use|dynamo_use)_\w+|enable_cpu_affinity"
)


class Launch(NamedTuple):
    words: list[str]  # the whole command, rewritten
    gpus: int | None
    names_a_count: bool


class _Flag(NamedTuple):
    name: str  # without its dashes, and with underscores: the launchers take both spellings
    value: str
    words: Sequence[str]


def rewrite(words: Sequence[str], value_of: Callable[[str], str | None]) -> Launch | None:
    """None unless the command is a launcher. `value_of` evaluates a word, if that can be done by now."""
    if not (found := _find(words)):
        return None
    launcher, start = found
    flags = _flags(words[start:])
    script = start + sum(len(flag.words) for flag in flags)
    given = {flag.name: flag.value for flag in flags}

    def value(*names: str) -> str:
        return next((value_of(given[name]) or "" for name in names if name in given), "")

    if any(
        value(name) not in ("1", "1:1") for name in given.keys() & {"nnodes", "num_machines", "num_nodes"}
    ):
        # The other machines must find this one at the port that was agreed.
        count = value("nproc_per_node")
        return Launch(list(words), int(count) if count.isdecimal() else None, True)
    if launcher == "torchrun":
        counts, listed = ["nproc_per_node", "nproc"], ""
        dropped, added = {"master_port"}, [f"--master_port={PORT}"]
        if "rdzv_endpoint" in given or value("rdzv_backend") == "c10d":
            dropped.add("rdzv_endpoint")
            added.append(f"--rdzv_endpoint=${{PET_MASTER_ADDR:-localhost}}:{PORT}")
    elif launcher == "accelerate":
        counts, listed = ["num_processes"], value("gpu_ids").replace("all", "")
        # `all` means the visible ones, and overrides a list in accelerate's own config file.
        dropped, added = {"main_process_port", "gpu_ids"}, [f"--main_process_port={PORT}", "--gpu_ids=all"]
    else:
        counts, listed = ["num_gpus", "num_accelerators"], value("include", "i").partition(":")[2]
        # With any of these, DeepSpeed ignores the device variables and counts from the machine's first GPU.
        dropped = {*counts, "num_nodes", "include", "i", "exclude", "e", "master_port"}
        added = [f"--master_port={PORT}"]
    count = value(*counts)
    gpus = (
        0
        if "cpu" in given
        else int(count)
        if re.fullmatch(r"[1-9]\d{0,8}", count)
        else count_cards(listed) or None
    )
    kept = [word for flag in flags if flag.name not in dropped for word in flag.words]
    return Launch([*words[:start], *added, *kept, *words[script:]], gpus, not given.keys().isdisjoint(counts))


def _find(words: Sequence[str]) -> tuple[str, int] | None:
    """The launcher, and the index of the word after its name."""
    wrapped = program(words[0]) in WRAPPERS
    for index, word in enumerate(words):
        name = program(word)
        if name in LAUNCHERS and (wrapped or index == 0):
            if name != "accelerate":
                return name, index + 1
            return (name, index + 2) if words[index + 1 : index + 2] == ["launch"] else None
        if index and words[index - 1] == "-m":
            return (LAUNCHER_MODULES[name], index + 1) if name in LAUNCHER_MODULES else None
        if name.endswith((".py", ".sh")) or name in ("install", "add", "remove", "uninstall"):
            break
    return None


def _flags(words: Sequence[str]) -> list[_Flag]:
    flags, index = [], 0
    while index < len(words) and words[index].startswith("-") and words[index] != "--":
        name, equals, value = words[index].partition("=")
        name = name.lstrip("-").replace("-", "_")
        following = words[index + 1] if index + 1 < len(words) else "-"
        alone = equals or _SWITCH.fullmatch(name) or re.search(r"^-(?!\d)|\.py[\"']?$", following)
        flags.append(_Flag(name, value if alone else following, words[index : index + (1 if alone else 2)]))
        index += len(flags[-1].words)
    return flags
