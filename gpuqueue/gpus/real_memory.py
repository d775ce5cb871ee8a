"""Takes memory on real GPUs with nothing but the driver: CUDA's driver API, or HIP's runtime."""

import os
from contextlib import suppress
from ctypes import CDLL, byref, c_int, c_size_t, c_void_p
from functools import cache

from gpuqueue.gpus.memory import GpuError, OutOfMemoryError

_OUT_OF_MEMORY = 2  # in both libraries
_FUNCTIONS = {
    "start": {"CUDA": "cuInit", "HIP": "hipInit"},
    "count": {"CUDA": "cuDeviceGetCount", "HIP": "hipGetDeviceCount"},
    "allocate": {"CUDA": "cuMemAlloc_v2", "HIP": "hipMalloc"},
    "fill": {"CUDA": "cuMemsetD8_v2", "HIP": "hipMemset"},
    "free": {"CUDA": "cuMemFree_v2", "HIP": "hipFree"},
    "measure": {"CUDA": "cuMemGetInfo_v2", "HIP": "hipMemGetInfo"},
}


class _Device:
    def __init__(self, runtime: str, library: CDLL, ordinal: int) -> None:
        self._runtime, self._library, self._ordinal = runtime, library, ordinal
        self._blocks: list[tuple[c_void_p, int]] = []
        self._context = c_void_p()
        if runtime == "CUDA":
            device = c_int()
            self._check(library.cuDeviceGet(byref(device), ordinal))
            self._check(library.cuDevicePrimaryCtxRetain(byref(self._context), device))

    @property
    def held(self) -> int:
        return sum(size for _, size in self._blocks)

    def resize(self, size: int) -> None:
        if self._runtime == "CUDA":
            self._check(self._library.cuCtxSetCurrent(self._context))
        else:
            self._check(self._library.hipSetDevice(self._ordinal))
        while self.held > size:
            self._check(self._call("free", self._blocks.pop()[0]))
        if missing := size - self.held:
            block, free, total = c_void_p(), c_size_t(), c_size_t()
            status = self._call("allocate", byref(block), c_size_t(missing))
            if status == _OUT_OF_MEMORY:
                self._call("measure", byref(free), byref(total))
                raise OutOfMemoryError.on(self._runtime, self._ordinal, missing, total.value, free.value)
            self._check(status)
            self._blocks.append((block, missing))
            self._check(self._call("fill", block, 0, c_size_t(missing)))  # pages may be given on first use

    def _call(self, purpose: str, *arguments: object) -> int:
        return int(self._library[_FUNCTIONS[purpose][self._runtime]](*arguments))

    def _check(self, status: int) -> None:
        if status:
            cause = "out of memory" if status == _OUT_OF_MEMORY else f"code {status}"
            kind = OutOfMemoryError if status == _OUT_OF_MEMORY else GpuError
            raise kind(f"{self._runtime} error: {cause}")


def take_real(size: int) -> None:
    before = {device: device.held for device in _devices()}
    try:
        for device in before:
            device.resize(size)
    except OutOfMemoryError:
        for device, held in before.items():
            device.resize(held)
        raise


@cache
def _devices() -> list[_Device]:
    # A job on AMD cards has a CUDA_VISIBLE_DEVICES too, which CUDA would take for its own.
    runtimes = ["HIP"] if os.environ.get("ROCR_VISIBLE_DEVICES") else ["CUDA", "HIP"]
    for runtime in runtimes:
        count = c_int()
        if (library := _load(runtime)) and library[_FUNCTIONS["start"][runtime]](0) == 0:
            library[_FUNCTIONS["count"][runtime]](byref(count))
            if count.value:
                return [_Device(runtime, library, ordinal) for ordinal in range(count.value)]
    raise GpuError(f"No {runtimes[0]} GPUs are available")


def _load(runtime: str) -> CDLL | None:
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
    hip = [
        f"{folder}libamdhip64.so{end}" for folder in ("", f"{rocm}/lib/") for end in ("", ".7", ".6", ".5")
    ]
    for name in hip if runtime == "HIP" else ["libcuda.so.1"]:
        with suppress(OSError):
            return CDLL(name)
    return None
