"""Where readings come from: the values of GPUQUEUE_GPUS, and of `gpus` in the config."""

import re

from gpuqueue.model.errors import InputError
from gpuqueue.model.units import GIB, MIB, parse_size

_MOST_SIMULATED = 64


def parse_source(value: object) -> str:
    """The source in the spelling that `DriverReader` takes."""
    text = value.strip().lower() if isinstance(value, str) else ""
    if text in ("auto", "nvidia", "amd", "none"):
        return text
    if not text.startswith("sim"):
        raise InputError(
            f"{value!r} is not a source of GPUs. Use auto, nvidia, amd, none, "
            "or simulated ones such as sim:4x24G."
        )
    simulated_cards(text)
    return "sim:" + text.removeprefix("sim:").upper().replace("X", "x")


def simulated_cards(source: str) -> tuple[int, int]:
    """How many cards `sim:4x24G` asks for, and the bytes of each."""
    if match := re.fullmatch(r"sim:(\d{1,3})x(.+)", source):
        try:
            count, memory = int(match[1]), parse_size(match[2])
        except InputError:
            count = memory = 0
        if 1 <= count <= _MOST_SIMULATED and MIB <= memory <= 1024 * GIB:
            return count, memory
    raise InputError(
        f"{source!r} does not describe simulated GPUs. Write sim:COUNTxSIZE, such as sim:4x24G, "
        f"with 1 to {_MOST_SIMULATED} cards of 1M to 1T."
    )
