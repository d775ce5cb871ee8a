"""Keeps GPUs' identities steady from one reading to the next, whichever process took them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from gpuqueue.gpus.backend import is_placeholder
from gpuqueue.model.gpu import Gpu


class Roster:
    def __init__(self) -> None:
        self._last: list[Gpu] = []  # with each slice under its card's index

    def settle(self, gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
        """Give lost cards back their names, and MIG slices the indices after the last card's."""
        if not gpus:
            return ()
        answering = {gpu.uuid for gpu in gpus if not is_placeholder(gpu)}
        self._last = [known for gpu in gpus for known in self._recall(gpu, answering)]
        spare = count(max(gpu.index for gpu in gpus) + 1)
        numbered = [replace(gpu, index=next(spare)) if gpu.is_slice else gpu for gpu in self._last]
        return tuple(sorted(numbered, key=lambda gpu: gpu.index))

    def _recall(self, gpu: Gpu, answering: set[str]) -> list[Gpu]:
        if not is_placeholder(gpu):
            return [gpu]
        return [
            replace(known, fault=gpu.fault, memory_used=None, utilization=None, processes=None)
            for known in self._last
            if known.index == gpu.index and known.uuid not in answering
        ] or [gpu]
