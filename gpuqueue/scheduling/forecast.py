"""When a batch should finish, and whether it could have finished sooner."""

import math
from collections.abc import Sequence

from gpuqueue.model.job import Job
from gpuqueue.model.units import GIB, format_size

_LITTLE = 0.45


def finish_time(now: float, started: Sequence[float], queued: int, seconds: float) -> float:
    """If jobs go on taking that long, as many at a time as are running now."""
    free = sorted(max(now, start + seconds) for start in started)
    if not queued:
        return free[-1]
    rounds, slot = divmod(queued - 1, len(free))
    return free[slot] + (rounds + 1) * seconds


def sharing_advice(succeeded: Sequence[Job]) -> str | None:
    """For a finished batch that used little of the GPU memory that it held."""
    used = [
        (job.attempt.usage.peak, job.attempt.grant.charge)
        for job in succeeded
        if job.attempt and job.attempt.usage.peak and job.attempt.grant.charge and not job.request.learns
    ]
    if len(used) < 2 or (share := sum(peak for peak, _ in used) / sum(held for _, held in used)) > _LITTLE:
        return None
    most = max(peak for peak, _ in used)
    return (
        f"used {share:.0%} of the GPU memory that it held, and at most {format_size(most)} a job. "
        f"With --gpu-mem auto (or --gpu-mem {math.ceil(most * 1.1 / GIB)}G), more of its jobs would run at once."
    )
