"""The terminal while `top` has it: keys in, frames out, and everything put back however it ends."""

import os
import re
import select
import signal
import sys
import termios
import tty
from collections.abc import Sequence
from contextlib import suppress
from types import FrameType

# The alternate screen, with no cursor, and no wrapping should the terminal count a character wider than we do.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)?|.", re.DOTALL)
_NAMES = {
    **{
        f"\x1b{lead}{last}": name
        for lead in "[O"
        for last, name in zip("ABCDHF", ("up", "down", "right", "left", "home", "end"), strict=True)
    },
    "\x1b[1~": "home",
    "\x1b[4~": "end",
    "\x1b[5~": "page up",
    "\x1b[6~": "page down",
    "\x1b": "escape",
    "\r": "enter",
    "\n": "enter",
}
_REDRAW = "\x0c"


class Screen:
    def __enter__(self) -> "Screen":
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._modes = termios.tcgetattr(sys.stdin)
        self._shown: Sequence[str] = ()
        self._is_spoilt = self._must_suspend = False
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in (signal.SIGWINCH, signal.SIGTSTP):
            signal.signal(number, self._on_signal)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)  # whichever thread the signal goes to
        self._take()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, termios.error):  # it has hung up
            self._give_back()

    @property
    def size(self) -> tuple[int, int]:
        width, height = os.get_terminal_size(sys.stdout.fileno())
        return width or 80, height or 24

    def wake(self) -> None:
        """From any thread: `read_keys` returns."""
        with suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def read_keys(self) -> list[str]:
        """Waits for some, for `wake`, or for the second after which the times on the screen are out of date."""
        ready, _, _ = select.select([sys.stdin, self._woken], [], [], 1)
        with suppress(BlockingIOError):
            os.read(self._woken, 4096)
        if self._must_suspend:
            self._suspend()
        elif sys.stdin in ready:
            typed = os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
            if not typed:
                sys.exit(128 + signal.SIGHUP)
            self._is_spoilt |= _REDRAW in typed
            return [_NAMES.get(key, key) for key in _KEY.findall(typed)]
        return []

    def show(self, lines: Sequence[str]) -> None:
        """Writes only the lines that changed."""
        text = ""
        if self._is_spoilt or len(lines) != len(self._shown):
            self._is_spoilt, self._shown, text = False, [""] * len(lines), "\x1b[2J"
        for row, (line, before) in enumerate(zip(lines, self._shown, strict=True), 1):
            if line != before:
                text += f"\x1b[{row};1H\x1b[K{line}"
        self._shown = lines
        print(text, end="", flush=True)

    def _take(self) -> None:
        tty.setcbreak(sys.stdin)
        print(_ENTER, end="", flush=True)

    def _give_back(self) -> None:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, self._modes)
        print(_LEAVE, end="", flush=True)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        self._is_spoilt = True
        self._must_suspend |= number == signal.SIGTSTP

    def _suspend(self) -> None:
        self._must_suspend = False
        self._give_back()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)  # returns at `fg`
        signal.signal(signal.SIGTSTP, self._on_signal)
        self._is_spoilt = True
        self._take()
