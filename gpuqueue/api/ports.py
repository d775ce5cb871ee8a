"""The TCP ports: the config's, which a reload may change, and the one that `gpuqueue web` opens."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass

from gpuqueue.model.config import Config
from gpuqueue.model.errors import InputError

_WEB_PORT = 8642
_HANDSHAKE_SECONDS = 10.0


@dataclass(frozen=True)
class _Port:
    address: tuple[str, int]
    listener: socket.socket
    server: asyncio.Server


def _tls(config: Config) -> ssl.SSLContext | None:
    if not config.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")  # never a prompt
    except OSError as error:
        raise InputError(
            f"tls_cert, tls_key: cannot load {config.tls_cert} with {config.tls_key or 'its own key'}: "
            f"{error.strerror}. Give PEM files without a passphrase, which the daemon's account can read."
        ) from None
    return context


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=1024)


class Ports:
    def __init__(self, protocol: Callable[[], asyncio.Protocol]) -> None:
        self._protocol = protocol
        self._configured: _Port | None = None
        self._web: _Port | None = None
        self._secure = False
        self._lock = asyncio.Lock()

    async def apply(self, config: Config) -> None:
        """If it raises, all is as it was. Connections that are open stay so."""
        async with self._lock:
            old, tls = self._configured, _tls(config)
            self._configured = await self._reopen(old, config.listen, tls) if config.listen else None
            self._secure = tls is not None
            if old:
                old.server.close()

    async def for_web(self, wanted: int | None) -> int:
        """A port on 127.0.0.1 without TLS, which a browser reaches directly or through `ssh -L`."""
        async with self._lock:
            port = self._configured
            if not port or self._secure or port.listener.getsockname()[0] not in ("127.0.0.1", "0.0.0.0"):
                if not self._web:
                    try:
                        listener = _bind("127.0.0.1", wanted or _WEB_PORT)
                    except OSError:
                        listener = _bind("127.0.0.1", 0)
                    self._web = await self._open(listener.getsockname(), listener, None)
                port = self._web
            return int(port.listener.getsockname()[1])

    def close(self) -> None:
        for port in filter(None, (self._configured, self._web)):
            port.server.close()

    async def _reopen(self, old: _Port | None, address: tuple[str, int], tls: ssl.SSLContext | None) -> _Port:
        same = next((port for port in (old, self._web) if port and port.address == address), None)
        try:
            listener = same.listener.dup() if same else _bind(*address)
        except OSError as error:
            raise InputError(
                f"listen: cannot use {address[0]}:{address[1]}: {error.strerror}. Choose another address or port. "
                "If the daemon itself has that port, restart it instead."
            ) from None
        if same and same is self._web:
            self._web = None
            same.server.close()
        return await self._open(address, listener, tls)

    async def _open(
        self, address: tuple[str, int], listener: socket.socket, tls: ssl.SSLContext | None
    ) -> _Port:
        # Accepted connections inherit this; asyncio sets it only on sockets that it has made itself.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = await asyncio.get_running_loop().create_server(
            self._protocol, sock=listener, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None
        )
        return _Port(address, listener, server)
