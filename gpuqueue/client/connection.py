"""HTTP to the daemon, riding out a restart wherever a repeat is safe."""

import copy
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from ssl import SSLError
from typing import Any
from urllib.parse import urlencode

from gpuqueue import __version__
from gpuqueue.client.routes import TcpRoute, UnixRoute
from gpuqueue.model.errors import (
    ConflictError,
    ForbiddenError,
    InputError,
    NotFoundError,
    UnauthorizedError,
    UnavailableError,
)
from gpuqueue.model.instance import Instance

BROKEN = (ConnectionError, HTTPException, SSLError)
_TIMEOUT = 300
_TRIES = 8
_REFUSALS = {
    kind.http_status: kind for kind in (UnauthorizedError, ForbiddenError, NotFoundError, ConflictError)
}


def encode(body: object) -> bytes:
    # An undecodable byte of the environment is a lone surrogate, whose backslash form is JSON's too.
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")


class _Unopened(HTTPConnection):
    auto_open = False


class Connection:
    def __init__(
        self,
        notify: Callable[[str], None],
        *,
        start: bool = True,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        url = url or os.environ.get("GPUQUEUE_URL")
        # Only then is it known who would get the caller's environment, and that it is on this machine.
        self.local = not url
        self.instance = Instance.find(os.environ)
        self._route = (
            TcpRoute(url, token or os.environ.get("GPUQUEUE_TOKEN"))
            if url
            else UnixRoute(self.instance, notify)
        )
        self._notify, self._start = notify, start
        self._http = _Unopened(self._route.host)
        self._greeted = False

    def twin(self, *, start: bool | None = None) -> "Connection":
        """Another to the same daemon, for a stream or a thread. With `start` false it neither starts nor awaits one."""
        twin = copy.copy(self)
        twin._http = _Unopened(self._route.host)
        twin._start = self._start if start is None else start
        return twin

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
        data = body if body is None or isinstance(body, bytes) else encode(body)
        headers = {"Content-Type": "application/json", **self._route.headers, **headers}
        repeatable = method == "GET" or "Idempotency-Key" in headers
        if not repeatable:
            self.close()  # the daemon may have dropped an idle connection, and that could not be told from a crash
        for _ in range(_TRIES):
            if self._http.sock is None:
                self._http.sock = self._route.connect(again=self._greeted and self._start, start=self._start)
                self._http.sock.settimeout(_TIMEOUT)
            try:
                with suppress(BrokenPipeError):  # it may have answered without reading it all
                    self._http.request(method, url, data, headers)
                response = self._http.getresponse()
                self._greet(response)
                if response.status >= 400:
                    raise _refusal(response)
                return read(response)
            except TimeoutError:
                raise UnavailableError(f"the daemon does not answer. See {self._route.log}.") from None
            except BROKEN:
                self.close()
                if not repeatable:
                    break
        raise UnavailableError(
            "the daemon went away before it answered. `gpuqueue ls` shows what took effect."
        )

    def _greet(self, response: HTTPResponse) -> None:
        if self._greeted or not self._start:
            return
        self._greeted = True
        restart = f"`{self._route.restart}` puts that right; jobs run on."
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
    return _REFUSALS.get(response.status, InputError if response.status < 500 else UnavailableError)(detail)
