"""What `submitit.JobEnvironment()` is inside a job, and how a task checkpoints and queues itself again."""

import os
import signal
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import ClassVar

from submitit import JobEnvironment
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission, JobPaths


class GpuqueueJobEnvironment(JobEnvironment):
    _env: ClassVar[dict[str, str]] = {
        "job_id": "GPUQUEUE_JOB_ID",
        "array_job_id": "SUBMITIT_ARRAY_JOB_ID",
        "array_task_id": "SUBMITIT_ARRAY_TASK_ID",
        "num_tasks": "SUBMITIT_TASKS",
        "global_rank": "SUBMITIT_RANK",
        "local_rank": "SUBMITIT_RANK",
        # These two are never set, which submitit reads as one node.
        "num_nodes": "SUBMITIT_NODES",
        "node": "SUBMITIT_NODE",
    }

    def _handle_signals(self, paths: JobPaths, submission: DelayedSubmission) -> None:
        """Under Slurm, submitit ignores SIGTERM. Here it warns of a preemption, so a task saves its work."""
        handler = SignalHandler(self, paths, submission)
        signal.signal(signal.SIGTERM, partial(self._once, handler.checkpoint_and_exit))
        signal.signal(self._usr_sig(), partial(self._once, handler.checkpoint_and_try_requeue))

    def _once(self, handle: Callable[[int], None], number: int, frame: FrameType | None) -> None:
        """A second signal must not begin another checkpoint, and asking to be queued again brings a SIGTERM."""
        for each in (signal.SIGTERM, self._usr_sig()):
            signal.signal(each, signal.SIG_IGN)
        handle(number)

    def _requeue(self, countdown: int) -> None:
        os.kill(int(os.environ["GPUQUEUE_SUPERVISOR"]), signal.SIGURG)
