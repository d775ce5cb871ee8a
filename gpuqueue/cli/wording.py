"""The wording that the commands share with the Python API."""

from gpuqueue.client.wording import (
    Answer,
    assigned,
    counts,
    elapsed,
    ending,
    estimate,
    expected_end,
    local_time,
    seconds_of,
    size,
    state,
)

__all__ = [
    "Answer",
    "assigned",
    "counts",
    "elapsed",
    "ending",
    "estimate",
    "expected_end",
    "local_time",
    "seconds_of",
    "size",
    "state",
]
