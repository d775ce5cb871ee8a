"""Takes a job's processes out of NVIDIA's MPS. One that is killed with work under way can hang the other clients."""

import signal
import subprocess
import time
from contextlib import suppress

PATIENCE = 2.0  # for all of one round, since the launcher does not wait long


def release(pids: list[int], env: dict[str, str]) -> None:
    """Their CUDA calls fail from then on."""
    deadline = time.monotonic() + PATIENCE

    def ask(command: str) -> str:
        return subprocess.run(
            ["nvidia-cuda-mps-control"],
            input=f"{command}\n",
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=deadline - time.monotonic(),
        ).stdout

    with suppress(OSError, subprocess.TimeoutExpired):
        rows = map(str.split, ask("ps").splitlines() if pids else [])
        servers = {row[0]: row[2] for row in rows if len(row) > 2}  # the columns are PID, ID, SERVER and more
        for pid in map(str, pids):
            if pid in servers:
                ask(f"terminate_client {servers[pid]} {pid}")


def dies_of_sigterm(pid: int) -> bool:
    """Otherwise it may want its GPU for a last checkpoint."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        masks = [int(line.split()[1], 16) for line in file if line.startswith((b"SigCgt", b"SigIgn"))]
        return not any(mask >> (signal.SIGTERM - 1) & 1 for mask in masks)
    return False
