"""A user's script, run beside a test's queue."""

import subprocess
import sys
from textwrap import dedent

import pytest


class Script:
    def __init__(self, queue):
        self.queue = queue

    def write(self, text, name="train.py"):
        (self.queue.work / name).parent.mkdir(exist_ok=True)
        (self.queue.work / name).write_text(dedent(text))

    def spawn(self, *args):
        return subprocess.Popen(
            [sys.executable, "train.py", *args],
            cwd=self.queue.work,
            env=self.queue.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *args, status=0):
        with self.spawn(*args) as process:
            output = process.stdout.read()
        assert process.returncode == status, output
        return output


@pytest.fixture
def script(queue):
    return Script(queue)
