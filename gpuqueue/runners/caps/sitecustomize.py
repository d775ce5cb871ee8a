"""Holds PyTorch to a job's share of its GPUs. `--enforce` puts this folder on the job's PYTHONPATH.

PyTorch's variable for this crashes versions before 2.10, so the function is called instead, when CUDA starts.
This runs in the user's own Python, which may be an old one.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


def _cap(cuda: Any) -> None:
    limit = int(os.environ["GPUQUEUE_CAP_TORCH"])
    for device in range(cuda.device_count()):
        cuda.set_per_process_memory_fraction(
            min(1.0, limit / cuda.get_device_properties(device).total_memory), device
        )


class _AfterTorch:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch.cuda" or not (spec := importlib.machinery.PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_cap(cuda: Any) -> None:
            load(cuda)
            cuda._lazy_call(lambda: _cap(cuda))

        loader.exec_module = load_and_cap
        return spec


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "GPUQUEUE_CAP_TORCH" in os.environ:
    sys.meta_path.insert(0, _AfterTorch())
_run_the_one_that_this_hides()
