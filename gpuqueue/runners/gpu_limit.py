"""Has NVIDIA's driver hold a cgroup to some memory of a GPU. The launcher does this, so it may run as root."""

import ctypes
import os
import signal

NO_LIMIT = 2**64 - 1
_DRIVER_SECONDS = 20


class _Limits(ctypes.Structure):
    _fields_ = (("cgroup", ctypes.c_char_p), ("soft", ctypes.c_ulonglong), ("hard", ctypes.c_ulonglong))


def limit_gpus(cgroup: str | None, sizes: dict[int, int]) -> bool:
    """`sizes` has the bytes by the card's index. True if the driver has taken them all."""
    if not (cgroup and sizes):
        return False
    if (child := os.fork()) == 0:  # so that a driver which hangs or crashes leaves the launcher to its work
        try:
            signal.alarm(_DRIVER_SECONDS)
            os._exit(bool(_call_the_driver(cgroup, sizes)))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _call_the_driver(cgroup: str, sizes: dict[int, int]) -> int:
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    error: int = nvml.nvmlInit_v2()
    for index, size in sizes.items():
        card, limits = ctypes.c_void_p(), _Limits(cgroup.encode(), 0, size)
        error = error or nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card))
        error = error or nvml.nvmlDeviceSetMemoryLimits_v1(card, ctypes.byref(limits))
    return error
