"""A driver reader that tests call without asyncio, and jobs whose memory they steer."""

import asyncio
import subprocess
import sys
from pathlib import Path

import psutil

from gpuqueue.gpus.reader import DriverReader
from tests.standins.rig import HOLD

PATIENCE = 30

_STEERED = """
import sys
sys.path.insert(0, sys.argv[1])
from hold import GpuError, take
for line in sys.stdin:
    try:
        take(int(line))
        print("ok", flush=True)
    except GpuError as error:
        print(error, flush=True)
"""


def hold(env, *arguments):
    """Run hold.py to its end."""
    return subprocess.run([*HOLD, *arguments], env=env, capture_output=True, text=True, timeout=PATIENCE)


class Reader:
    def __init__(self, source, sim_dir, timeout=PATIENCE):
        self.loop = asyncio.new_event_loop()
        self.driver = DriverReader(source, sim_dir, timeout)
        self.sim_dir = sim_dir

    def read(self):
        return self.loop.run_until_complete(self.driver.read())

    def gpus(self):
        reading = self.read()
        assert reading.fault is None
        return reading.gpus

    def children(self):
        """The driver reader's live child processes, known by the folder among their arguments."""
        return [child for child in psutil.Process().children() if str(self.sim_dir) in _arguments(child)]

    def close(self):
        if not self.loop.is_closed():
            self.loop.run_until_complete(self.driver.close())
            self.loop.close()


class Job:
    """A process that calls `take` with each size that it is sent."""

    def __init__(self, env):
        command = [*HOLD[:-1], "-c", _STEERED, str(Path(HOLD[-1]).parent)]
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=sys.__stderr__, text=True
        )
        self.pid = self.process.pid

    def send(self, size):
        print(size, file=self.process.stdin, flush=True)

    def answer(self):
        return self.process.stdout.readline().strip()

    def take(self, size):
        self.send(size)
        return self.answer()

    def close(self):
        with self.process:
            self.process.kill()


def _arguments(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []
