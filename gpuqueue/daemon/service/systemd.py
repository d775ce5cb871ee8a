"""What systemd hands a service, and what it wants to be told. See sd_listen_fds(3) and sd_notify(3)."""

import os
import socket
import time
from contextlib import suppress

_FIRST_FD = 3


class Systemd:
    """Outside a service it has no socket, and tells nobody."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child process believes that it is meant.
        names = (
            "LISTEN_PID",
            "LISTEN_FDS",
            "LISTEN_FDNAMES",
            "NOTIFY_SOCKET",
            "WATCHDOG_USEC",
            "WATCHDOG_PID",
        )
        env, pid = {name: os.environ.pop(name, "") for name in names}, str(os.getpid())
        self.listener: socket.socket | None = None
        if env["LISTEN_PID"] == pid and env["LISTEN_FDS"] == "1":
            self.listener = socket.socket(fileno=_FIRST_FD)
            self.listener.set_inheritable(False)
        address = env["NOTIFY_SOCKET"]
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        watched = env["WATCHDOG_USEC"].isdigit() and env["WATCHDOG_PID"] in ("", pid)
        self._interval = int(env["WATCHDOG_USEC"]) / 4e6 if watched else None
        self._told_at = 0.0

    def tell(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)

    def still_alive(self) -> None:
        if self._interval and time.monotonic() - self._told_at > self._interval:
            self._told_at = time.monotonic()
            self.tell("WATCHDOG=1")
