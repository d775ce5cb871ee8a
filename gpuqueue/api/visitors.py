"""The open connections: whose each is, and how many one user may have."""

import asyncio
import os
import re
import resource
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass, field

from gpuqueue.model.submission import ULIMITS
from gpuqueue.model.token import Token

_MOST_PER_USER = 512
_MOST_UNKNOWN = 128
_KINDS = {name: getattr(resource, f"RLIMIT_{name.upper()}") for name in ULIMITS}


def hard_limits(pid: int, uid: int) -> dict[str, int]:
    """As the kernel tells them. For a process that is hidden or gone, the daemon's own."""
    with suppress(OSError), open(f"/proc/{pid}/limits") as file:
        rows = file.read().splitlines()[1:]  # in the order of their numbers
        if os.stat(f"/proc/{pid}").st_uid == uid and rows:
            hard = {name: re.split(" +", rows[kind][26:])[1] for name, kind in _KINDS.items()}
            return {
                name: int(word) if word.isdigit() and int(word) < 2**63 else -1 for name, word in hard.items()
            }
    return {name: resource.getrlimit(kind)[1] for name, kind in _KINDS.items()}


@dataclass(eq=False)
class Visitor:
    transport: asyncio.Transport
    local: bool = False  # on the Unix socket
    uid: int | None = None  # over TCP, None until it has shown a token
    limits: dict[str, int] = field(default_factory=dict)
    token: Token | None = None


class Visitors:
    def __init__(self) -> None:
        self._by_user: dict[int | None, dict[Visitor, None]] = {}

    def arrive(self, transport: asyncio.Transport) -> Visitor:
        visitor, channel = Visitor(transport), transport.get_extra_info("socket")
        if channel.family == socket.AF_UNIX:
            pid, uid, _ = struct.unpack("iII", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            visitor = Visitor(transport, True, uid, hard_limits(pid, uid))
        self._count(visitor)
        return visitor

    def identify(self, visitor: Visitor, token: Token) -> None:
        self.leave(visitor)
        visitor.uid, visitor.token = token.uid, token
        if not visitor.transport.is_closing():
            self._count(visitor)

    def leave(self, visitor: Visitor) -> None:
        self._by_user.get(visitor.uid, {}).pop(visitor, None)

    def dismiss(self, revoked: int | None = None, sparing: Visitor | None = None) -> None:
        """Cuts those whose token has expired, or is that one: a stream would otherwise outlast it."""
        now = time.time()
        for visitor in [visitor for group in self._by_user.values() for visitor in group]:
            token = visitor.token
            if token and visitor is not sparing and (token.id == revoked or (token.expires_at or now) < now):
                visitor.transport.abort()

    def _count(self, visitor: Visitor) -> None:
        """Past the limit the oldest goes, so that idle connections cannot keep a new one out."""
        group = self._by_user.setdefault(visitor.uid, {})
        group[visitor] = None
        if len(group) > (_MOST_UNKNOWN if visitor.uid is None else _MOST_PER_USER):
            self.leave(oldest := next(iter(group)))
            oldest.transport.abort()
