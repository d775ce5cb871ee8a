"""A process that waits for an attempt's order. Starting it early takes Python's start-up off the hand-over."""

import os
import select
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gpuqueue.runners import supervisor


@dataclass(frozen=True)
class Spare:
    channel: socket.socket
    process: "subprocess.Popen[bytes] | None" = None  # None where systemd started it

    @classmethod
    def spawn(cls) -> "Spare":
        """A supervisor, as the daemon's own user."""
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.callback(ours.close)
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", supervisor.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                # Some builds of Python cannot start without it.
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
            on_failure.pop_all()
        return cls(ours, process)

    @classmethod
    def summon(cls, launcher: Path) -> "Spare":
        """A launcher, which systemd starts for each connection to that socket."""
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            channel.connect(str(launcher))
        except OSError:
            channel.close()
            raise
        return cls(channel)

    @property
    def gone(self) -> bool:
        poll = select.poll()
        poll.register(self.channel, select.POLLIN)
        return bool(poll.poll(0))

    def dismiss(self) -> None:
        self.channel.close()
        if self.process:
            self.process.kill()
            self.process.wait()
