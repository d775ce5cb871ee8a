"""GPUs from the queue for the calling process itself."""

import ctypes
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from gpuqueue.client import wording
from gpuqueue.client.gpus import Gpu, GpuList
from gpuqueue.client.notices import notice
from gpuqueue.client.pool import Pool
from gpuqueue.client.submitting import new_key
from gpuqueue.client.wording import Answer
from gpuqueue.model.errors import ConflictError, InputError, NotFoundError, QueueError

_TOO_LATE = (
    "CUDA is already initialised in this process, so it keeps the GPUs that it saw then, whichever are reserved. "
    "Restart the kernel and reserve before the first use of a GPU, or run the work through gpuqueue.Executor."
)
_WITHOUT_A_WORD = 1  # seconds of waiting


@contextmanager
def reserve(pool: Pool, options: Mapping[str, Any]) -> Iterator[list[Gpu]]:
    if not pool.model.local:
        raise InputError(
            "reserve() gives GPUs to this process, so it needs this machine's socket, not a URL."
        )
    if _cuda_is_initialised():
        warnings.warn(_TOO_LATE, RuntimeWarning, stacklevel=3)
    body, key = {"name": "python", **options, "pid": os.getpid()}, new_key()

    def ask() -> int:
        with pool.borrow() as daemon:
            return int(daemon.call("POST", "/v1/reservations", body=body, headers=key)["job"]["id"])

    with ExitStack() as undo:
        try:
            job = ask()
            undo.callback(_let_go, pool, job)
        except KeyboardInterrupt:
            with suppress(QueueError):
                _let_go(pool, ask())  # it may have been made, and only asking again tells its id
            raise
        granted = _await_turn(pool, job)
        undo.callback(_set_variables, {name: os.environ.get(name) for name in granted["env"]})
        _set_variables(granted["env"])
        gpus = {gpu["uuid"]: gpu for gpu in pool.get("/v1/gpus")["gpus"]}
        yield GpuList.of([gpus[uuid] for uuid in granted["job"]["assigned_uuids"] if uuid in gpus])


def _await_turn(pool: Pool, job: int) -> Answer:
    answer: Answer = pool.get(f"/v1/reservations/{job}", wait=_WITHOUT_A_WORD)
    if answer["job"]["state"] == "queued":
        notice(f"waiting for GPUs, as job {job}: {pool.get(f'/v1/jobs/{job}/why')['detail']}")
    while answer["job"]["state"] in ("queued", "held"):
        answer = pool.get(f"/v1/reservations/{job}", wait=30)
    if answer["env"] is None:
        raise ConflictError(
            f"the reservation, job {job}, is {wording.state(answer['job'])} before it could be used. Reserve again."
        )
    return answer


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
