"""Running a job's command in a rootless container that has only its GPUs."""

from collections.abc import Collection, Sequence

from gpuqueue.model.gpu import Gpu
from gpuqueue.model.job import Launch


def contain(launch: Launch, image: str, gpus: Sequence[Gpu], given: Collection[str]) -> Launch:
    """`given` names the variables that were set for this job, rather than inherited from its caller."""
    return launch
