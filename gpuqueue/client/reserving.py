"""GPUs from the queue for the calling process itself."""

import ctypes
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from gpuqueue.client.gpus import Gpu, GpuList
from gpuqueue.client.notices import notice
from gpuqueue.client.pool import Pool
from gpuqueue.client.turns import take_turn
from gpuqueue.model.errors import NotFoundError

_TOO_LATE = (
    "CUDA is already initialised in this process, so it keeps the GPUs that it saw then, whichever are reserved. "
    "Restart the kernel and reserve before the first use of a GPU, or run the work through gpuqueue.Executor."
)


@contextmanager
def reserve(pool: Pool, options: Mapping[str, Any]) -> Iterator[list[Gpu]]:
    if _cuda_is_initialised():
        warnings.warn(_TOO_LATE, RuntimeWarning, stacklevel=3)
    with ExitStack() as undo:
        with pool.borrow() as daemon:
            granted = take_turn(daemon, {"name": "python", **options, "pid": os.getpid()}, notice)
        undo.callback(_let_go, pool, granted["job"]["id"])
        undo.callback(_set_variables, {name: os.environ.get(name) for name in granted["env"]})
        _set_variables(granted["env"])
        gpus = {gpu["uuid"]: gpu for gpu in pool.get("/v1/gpus")["gpus"]}
        yield GpuList.of([gpus[uuid] for uuid in granted["job"]["assigned_uuids"] if uuid in gpus])


def _let_go(pool: Pool, job: int) -> None:
    with suppress(NotFoundError):  # it ended, and was pruned
        pool.change(f"/v1/jobs/{job}/cancel")


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _cuda_is_initialised() -> bool:
    """Asks only what is loaded already, in ways that initialise nothing."""
    with suppress(AttributeError):
        if sys.modules.get("torch").cuda.is_initialized():  # type: ignore[union-attr]  # with ROCm too
            return True
    with suppress(OSError, AttributeError):
        driver, count = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD), ctypes.c_int()
        # Before cuInit, this fails with CUDA_ERROR_NOT_INITIALIZED.
        return driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0
    return False
