"""`top`, on a real terminal."""

import fcntl
import os
import pty
import select
import signal
import sys
import termios
from contextlib import suppress
from struct import pack

import pyte
import pytest

from gpuqueue.gpus import hold
from tests.harness import until


class Top:
    def __init__(self, queue, width=120, height=24):
        self.ours, self.theirs = pty.openpty()
        self.screen, self.drawn = pyte.Screen(width, height), b""
        self._stream = pyte.ByteStream(self.screen)
        self.modes = termios.tcgetattr(self.theirs)
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, pack("4H", height, width, 0, 0))
        queue.env["TERM"] = "xterm"
        self.process = queue.spawn(
            "top", stdin=self.theirs, stdout=self.theirs, stderr=self.theirs, preexec_fn=_own_terminal
        )

    def resize(self, width, height):
        self.screen.resize(height, width)
        self.screen.reset()
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, pack("4H", height, width, 0, 0))

    def text(self):
        while select.select([self.ours], [], [], 0)[0]:
            self.drawn += (chunk := os.read(self.ours, 1 << 16))
            self._stream.feed(chunk)
        return "\n".join(self.screen.display)

    def shows(self, *words, after=""):
        os.write(self.ours, after.encode())
        with suppress(AssertionError):
            return until(lambda: all(word in self.text() for word in words), seconds=30)
        pytest.fail(f"{words} never showed:\n{self.text()}")

    def ends(self):
        """Its exit status, once it has put the terminal back."""
        until(lambda: self.text() and self.process.poll() is not None)
        self.text()
        assert termios.tcgetattr(self.theirs) == self.modes
        assert self.drawn.endswith(b"\x1b[?25h\x1b[?1049l")
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)
        os.close(self.theirs)


def _own_terminal():
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def open_top(cleanup):
    def open_top(queue):
        cleanup.callback((top := Top(queue)).close)
        return top

    return open_top


def test_it_shows_the_cards_the_queue_and_the_output_with_no_escapes(queue, rig, open_top):
    evil = "\x1b]0;x\x07\x1bc\x9b2J\u202e"
    rig.outsider(1, 18 << 30)
    until(lambda: queue.gpus()[1]["memory_outsiders"] >= 18 << 30)
    queue.add(f"printf 'a\\n10%%\\r\\033[31m99%% {evil}'; {sys.executable} {hold.__file__} 6G", name=evil)
    queue.add("true", gpu_pool=[1])
    top = open_top(queue)
    top.shows("1 running, 1 queued", "█ job 1 6G", "▒ outsiders 18", "99% \\x1bc", "queued (outsider)")
    assert (top.text().count("█"), queue.job(1)["user"] in top.text()) == (6 + 1, True)
    top.shows("Job 1 running", "\na ", after="\r")
    piped = queue.run("top").stdout
    assert all(word in piped for word in ("job 1 6G", "99%", "queued (outsider)"))
    assert "\x1b" not in piped
    assert not any(
        part in top.drawn.decode() + piped for part in ("\x1b]", "\x1bc", "\x07", "\x9b", "\u202e")
    )
    top.process.terminate()
    assert top.ends() == 128 + signal.SIGTERM


def test_keys_open_a_log_cancel_after_asking_and_retry(make_queue, open_top):
    queue = make_queue()
    top = open_top(queue)
    top.shows("simulated GPUs", "no jobs")
    queue.add(queue.gate(), f"seq -f 'line %g.' 100; {queue.gate()}")
    top.shows("2 running", "> 1", "line 100.")
    top.shows("Job 2 running", "line 99.", after="\x1b[B\r")
    top.shows("\nline 1.", "line 22.", after="g")
    top.shows("> 2", "Cancel job 2? y/n", after="qc")
    top.shows("q quit", after="n")
    top.shows("nothing to retry: job 2 is running", after="r")
    top.shows("Cancelled job 2.", "1 running, 1 cancelled", after="cy")
    top.shows("Queued job 2 again.", "2 running", after="r")
    os.write(top.ours, b"q")
    assert (top.ends(), queue.states()) == (0, ["running"] * 2)


def test_it_survives_any_size_and_a_restart_of_the_daemon(make_queue, open_top):
    queue = make_queue("sim:8x24G")
    queue.add(*["true"] * 5000, hold=True, name="\N{CJK UNIFIED IDEOGRAPH-6A21}" * 20)
    top = open_top(queue)
    top.shows("5,000 held")
    for width, height, word in [(1, 1, "q"), (30, 6, "> 1"), (7, 2, "q quit"), (200, 60, "held")]:
        top.resize(width, height)
        top.shows(word)
    for row in range(11, 102, 10):  # further than it had read at first
        top.shows(f"\n> {row} ", after="j" * 10)
    queue.kill_daemon()
    top.shows("Waiting for the daemon", "5,000 held")
    queue.start().run("cancel", "@1")
    top.shows("5,000 cancelled", "q quit")
    os.write(top.ours, b"\x03")
    assert top.ends() == 128 + signal.SIGINT
