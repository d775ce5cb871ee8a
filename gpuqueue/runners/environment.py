"""The variables that the queue gives every job, and a free port to go with them."""

import random
import socket
from collections.abc import Container, Mapping

from gpuqueue.model.job import Attempt, Job

# Below the kernel's ephemeral ports, which outgoing connections take, and below PyTorch's 29500.
_PORTS = range(20000, 29400)
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")


def free_port(taken: Container[int]) -> int:
    for _ in range(1000):
        if (port := random.choice(_PORTS)) not in taken:
            with socket.socket() as probe:
                try:
                    probe.bind(("", port))
                except OSError:
                    continue
                return port
    raise OSError(f"no TCP port from {_PORTS.start} to {_PORTS.stop} is free")


def attempt_environment(env: Mapping[str, str], job: Job, attempt: Attempt) -> dict[str, str]:
    port, cores = str(attempt.grant.port), attempt.grant.cores
    defaults = {"PYTHONUNBUFFERED": "1", "MASTER_PORT": port}
    if cores:
        defaults |= dict.fromkeys(_THREAD_COUNTS, str(len(cores)))
    given = dict(env)
    # A job that was added by another job inherits that one's port, which nobody chose for it.
    if given.get("MASTER_PORT") == given.get("GPUQUEUE_PORT"):
        given.pop("MASTER_PORT", None)
    own = {"GPUQUEUE_JOB_ID": str(job.id), "GPUQUEUE_ATTEMPT": str(attempt.number), "GPUQUEUE_PORT": port}
    return defaults | given | own | {"PWD": job.cwd}
