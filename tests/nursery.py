"""Forks daemons from a process that has imported them already. Importing is most of what starting one costs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil


class Nursery:
    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__], cwd=Path(__file__).parents[1], text=True, **pipes
        )

    def start(self, queue):
        """Returns once it listens."""
        print(json.dumps(queue.env), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer.strip().isdigit(), answer
        queue.forked.append(psutil.Process(int(answer)))
        return queue


def _become_daemon(env, serve, instance_of):
    def on_ready():
        print(os.getpid(), flush=True)
        for stream in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)

    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        os.chdir("/")
        os.environ.clear()
        os.environ.update(env)
        serve(instance_of(env), on_ready)
    except BaseException as error:
        print(repr(error), flush=True)
    os._exit(0)


if __name__ == "__main__":
    from gpuqueue.api.server import serve
    from gpuqueue.model.instance import Instance

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that one which has ended is gone at once
    for line in sys.stdin:
        if os.fork() == 0:
            _become_daemon(json.loads(line), serve, Instance.find)
