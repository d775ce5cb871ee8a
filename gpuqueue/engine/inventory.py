"""Which GPUs this machine has and has had, and which are paused."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuqueue.model.errors import InputError
from gpuqueue.model.gpu import Gpu
from gpuqueue.store.gpus import EVERYTHING


@dataclass
class Inventory:
    known: dict[str, Gpu]  # every GPU ever seen, as last seen, by UUID
    pauses: frozenset[str]
    present: Sequence[Gpu] = ()

    @property
    def paused(self) -> bool:
        return EVERYTHING in self.pauses

    def update(self, present: Sequence[Gpu]) -> None:
        self.present = present
        self.known |= {gpu.uuid: gpu for gpu in present}

    def find(self, names: Sequence[str]) -> list[str]:
        """The UUIDs of the GPUs with these indices or UUIDs."""
        uuids = {name: gpu.uuid for gpu in self.present for name in (str(gpu.index), gpu.uuid.lower())}
        for name in names:
            if name.lower() not in uuids:
                have = ", ".join(str(gpu.index) for gpu in self.present) or "none"
                raise InputError(
                    f"there is no GPU {name}; this machine has {have}. `gpuqueue gpus` lists them."
                )
        return sorted({uuids[name.lower()] for name in names})
