"""The program of a submitit job. Like `srun`, it starts the tasks and writes each one's output to its own files."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import IO

from submitit.core.utils import JobPaths

from gpuqueue.plugins.submitit.environment import GpuqueueJobEnvironment

_CHECKPOINTED = 255  # the status with which submitit's first task leaves after a signal


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("--tasks", type=int, required=True)
    parser.add_argument("--index", help="its place in an array")
    parser.add_argument("--stderr-to-stdout", action="store_true")
    args = parser.parse_args()
    _set_variables(args.tasks, args.index)
    job_id = GpuqueueJobEnvironment().job_id
    files = [JobPaths(args.folder, job_id, rank) for rank in range(args.tasks)]
    tasks = [_start(args.folder, paths, joined=args.stderr_to_stdout) for paths in files]
    # The tasks may want to checkpoint when the job is stopped, so this process and the copiers must outlast them.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for task, paths in zip(tasks, files, strict=True):
        _copy(task.stdout, paths.stdout)
        _copy(task.stderr, paths.stderr)
    if tasks[0].wait() == _CHECKPOINTED:
        for task in tasks[1:]:
            task.kill()
    statuses = [task.wait() for task in tasks]
    for status in statuses:
        if status < 0:  # a signal ended it, which a shell reports as 128 + N
            return 128 - status
        if status > 0:
            return status
    return 0


def _set_variables(tasks: int, index: str | None) -> None:
    env = os.environ
    for name in GpuqueueJobEnvironment._env.values():  # the job that submitted this one may have set them
        if name.startswith("SUBMITIT_"):
            env.pop(name, None)
    env.update(SUBMITIT_EXECUTOR=GpuqueueJobEnvironment.name(), SUBMITIT_TASKS=str(tasks))
    if index is not None:
        env.update(SUBMITIT_ARRAY_JOB_ID=env["GPUQUEUE_FIRST_JOB_ID"], SUBMITIT_ARRAY_TASK_ID=index)
    # submitit's helper for PyTorch refuses to run if this is set, and picks a port itself.
    if env.get("MASTER_PORT") == env["GPUQUEUE_PORT"]:
        del env["MASTER_PORT"]


def _start(folder: str, paths: JobPaths, *, joined: bool) -> subprocess.Popen[bytes]:
    paths.folder.mkdir(parents=True, exist_ok=True)
    # An earlier attempt may have left a result, or half of a file.
    paths.result_pickle.unlink(missing_ok=True)
    for path in (paths.result_pickle, paths.submitted_pickle):
        Path(f"{path}.save_tmp").unlink(missing_ok=True)
    return subprocess.Popen(
        [sys.executable, "-u", "-m", "gpuqueue.plugins.submitit.task", folder],
        env=os.environ | {"SUBMITIT_RANK": str(paths.task_id)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if joined else subprocess.PIPE,
    )


def _copy(stream: IO[bytes] | None, path: Path) -> None:
    """To the file, and to the queue's log, where progress, metrics and errors are read."""
    if stream:
        with stream:
            subprocess.Popen(["tee", "-a", path], stdin=stream)


if __name__ == "__main__":
    sys.exit(main())
