"""Readings of AMD and Hygon cards from the kernel's files, which name no processes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuqueue.gpus.backend import DriverError, placeholder
from gpuqueue.model.gpu import Gpu, Reading, Vendor

_VENDORS = {"0x1002": (Vendor.AMD, "AMD GPU"), "0x1d94": (Vendor.HYGON, "Hygon DCU")}


class Sysfs:
    def __init__(self) -> None:
        found = {(card / "device").resolve() for card in _root().glob("class/drm/card*")}
        self._devices = _in_hip_order([device for device in sorted(found) if _is_gpu(device)])
        if not self._devices:
            raise DriverError("the kernel shows no AMD or Hygon GPU")
        serials = [_text(device / "unique_id") for device in self._devices]
        uuids = choose_uuids(serials, [device.name for device in self._devices])
        self._gpus = [_describe(n, uuids[n], device) for n, device in enumerate(self._devices)]

    def read(self) -> Reading:
        return Reading(tuple(map(_measure, self._gpus, self._devices)), "sysfs")


def choose_uuids(serials: Sequence[str], addresses: Sequence[str]) -> list[str]:
    """ROCm's `GPU-<serial>`, or the PCI address where a card has no serial or its partitions share one."""
    # AMD SMI of ROCm 6 drops leading zeros, and has all ones for a card without a serial.
    digits = [serial.lower().removeprefix("gpu-").zfill(16) for serial in serials]
    return [
        f"GPU-{serial if serial.strip('0fx') and digits.count(serial) == 1 else address}"
        for serial, address in zip(digits, addresses, strict=True)
    ]


def cores_of(node: int | None) -> tuple[int, ...]:
    """The host cores of a NUMA node."""
    text = _text(_root() / f"devices/system/node/node{node}/cpulist")
    spans = [span.split("-") for span in text.split(",") if span]
    return tuple(core for span in spans for core in range(int(span[0]), int(span[-1]) + 1))


def _root() -> Path:
    return Path(os.environ.get("GPUQUEUE_SYSFS", "/sys"))


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _is_gpu(device: Path) -> bool:
    return _text(device / "vendor") in _VENDORS and (device / "mem_info_vram_total").exists()


def _in_hip_order(devices: list[Path]) -> list[Path]:
    """ROCm counts the cards of the compute driver's topology that this process may read, in that order."""
    by_address = {device.name: device for device in devices}
    ordered = []
    for node in sorted(_root().glob("class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda node: int(node.name)):
        words = _text(node / "properties").split()
        facts = dict(zip(words[::2], words[1::2], strict=False))
        domain, place = int(facts.get("domain", 0)), int(facts.get("location_id", 0))
        address = f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
        if int(facts.get("simd_count", 0)) and address in by_address:
            ordered.append(by_address.pop(address))
    return ordered or devices


def _describe(index: int, uuid: str, device: Path) -> Gpu:
    vendor, kind = _VENDORS[_text(device / "vendor")]
    name = _text(device / "product_name") or f"{kind} {_text(device / 'device')}".strip()
    node = int(text) if (text := _text(device / "numa_node")).isdigit() else None
    return Gpu(index, uuid, name, vendor, str(index), numa_node=node, cores=cores_of(node))


def _measure(gpu: Gpu, device: Path) -> Gpu:
    try:
        total, used = (int((device / f"mem_info_vram_{what}").read_text()) for what in ("total", "used"))
    except (OSError, ValueError):
        return placeholder(gpu.index, gpu.vendor, "its memory cannot be read")
    busy = int(text) if (text := _text(device / "gpu_busy_percent")).isdigit() else None
    return replace(gpu, memory_total=total, memory_used=used, utilization=busy)
