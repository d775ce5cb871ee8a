"""HTTP to the daemon over its Unix socket, riding out a restart wherever a repeat is safe."""

import json
import os
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import urlencode

from gpuqueue import __version__
from gpuqueue.model.errors import InputError, NotFoundError, UnavailableError
from gpuqueue.model.instance import Instance

BROKEN = (ConnectionError, HTTPException)
_TIMEOUT = 300
_TRIES = 8
# Whoever stopped the daemon under us may be about to start it with another version or other settings.
_COURTESY_SECONDS = 10.0


class NotRunningError(UnavailableError):
    pass


class Connection:
    def __init__(self, notify: Callable[[str], None], *, start: bool = True) -> None:
        self.instance = Instance.find(os.environ)
        self._notify, self._start = notify, start
        self._http = HTTPConnection("gpuqueue")
        self._http.auto_open = False
        self._greeted = False

    def get(self, path: str, **query: object) -> Any:
        return self.call("GET", path, query)

    def pages(self, **query: object) -> Iterator[list[Any]]:
        """Every page of `GET /v1/jobs`."""
        cursor = None
        while True:
            page = self.get("/v1/jobs", **query, cursor=cursor)
            yield page["jobs"]
            if (cursor := page["next"]) is None:
                return

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        return json.loads(self._exchange(method, path, query or {}, body, headers or {}, HTTPResponse.read))

    def open(self, path: str, headers: Mapping[str, str] | None = None, /, **query: object) -> HTTPResponse:
        """For a body that is read bit by bit. After an error of the `BROKEN` kinds, `close` and ask again."""
        response: HTTPResponse = self._exchange(
            "GET", path, query, None, headers or {}, lambda response: response
        )
        return response

    def close(self) -> None:
        self._http.close()

    def _exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: object,
        headers: Mapping[str, str],
        read: Callable[[HTTPResponse], Any],
    ) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        url = f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path
        # An undecodable byte of the environment is a lone surrogate, whose backslash form is JSON's too.
        text = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
        data = None if body is None else text.encode(errors="backslashreplace")
        repeatable = method == "GET" or "Idempotency-Key" in headers
        if not repeatable:
            self.close()  # the daemon may have dropped an idle connection, and that could not be told from a crash
        for _ in range(_TRIES):
            if self._http.sock is None:
                self._http.sock = self._connect()
            try:
                with suppress(BrokenPipeError):  # it may have answered without reading it all
                    self._http.request(method, url, data, {"Content-Type": "application/json", **headers})
                response = self._http.getresponse()
                self._greet(response)
                if response.status >= 400:
                    raise _refusal(response)
                return read(response)
            except TimeoutError:
                raise UnavailableError(f"the daemon does not answer. See {self.instance.log}.") from None
            except BROKEN:
                self.close()
                if not repeatable:
                    break
        raise UnavailableError(
            "the daemon went away before it answered. `gpuqueue ls` shows what took effect."
        )

    def _connect(self) -> socket.socket:
        connected = self._dial()
        if self._greeted and connected is None:
            time.sleep(0.5)  # for a daemon that is stopping to remove its socket
            deadline = time.monotonic() + _COURTESY_SECONDS * (not self.instance.socket.exists())
            while (connected := self._dial()) is None and time.monotonic() < deadline:
                time.sleep(0.05)
        for _ in range(_TRIES if self._start and connected is None else 0):
            from gpuqueue.client.starter import start_daemon

            for warning in start_daemon(self.instance, dict(os.environ), self._is_up):
                self._notify(warning)
            if connected := self._dial():
                break
        if connected is None:
            raise NotRunningError(
                f"no daemon is running in {self.instance.home}. `gpuqueue daemon start` starts one."
            )
        return connected

    def _is_up(self) -> bool:
        if connected := self._dial():
            connected.close()
        return connected is not None

    def _dial(self) -> socket.socket | None:
        channel = socket.socket(socket.AF_UNIX)
        try:
            with self.instance.socket_address() as address:
                channel.connect(address)
        except OSError as error:
            channel.close()
            if isinstance(error, FileNotFoundError | ConnectionError):
                return None
            raise UnavailableError(
                f"cannot reach {self.instance.socket}: {error.strerror}. Check GPUQUEUE_HOME, and whose folder it is."
            ) from None
        _, uid, _ = struct.unpack("iII", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid != os.geteuid():
            channel.close()
            raise UnavailableError(
                f"the daemon at {self.instance.socket} is another user's (uid {uid}), who would see your "
                "environment. Set GPUQUEUE_HOME to a folder of your own."
            )
        channel.settimeout(_TIMEOUT)
        return channel

    def _greet(self, response: HTTPResponse) -> None:
        if self._greeted or not self._start:
            return
        self._greeted = True
        restart = "`gpuqueue daemon stop` puts that right; jobs run on."
        version, gpus = response.getheader("Gpuqueue-Version"), response.getheader("Gpuqueue-Gpus", "")
        if version != __version__:
            self._notify(f"this is version {__version__}, but the daemon is still {version}. {restart}")
        if (wanted := os.environ.get("GPUQUEUE_GPUS") or gpus).strip().lower() != gpus.lower():
            self._notify(f"GPUQUEUE_GPUS is {wanted}, but the daemon was started with {gpus}. {restart}")


def _refusal(response: HTTPResponse) -> Exception:
    body = response.read()
    try:
        detail = json.loads(body)["detail"]
    except (ValueError, KeyError):
        detail = f"the daemon answered {response.status} {response.reason}."
    if response.status == 404:
        return NotFoundError(detail)
    return InputError(detail) if response.status < 500 else UnavailableError(detail)
