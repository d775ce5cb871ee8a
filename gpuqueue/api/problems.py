"""Every failure of a request, as `application/problem+json`."""

import difflib
import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpuqueue.api.requests import NewJobs
from gpuqueue.api.responses import Problem
from gpuqueue.engine.settings import Settings
from gpuqueue.model.errors import QueueError
from gpuqueue.model.limits import MAX_BATCH_JOBS, MAX_REQUEST_BYTES
from gpuqueue.model.units import format_size

MEDIA_TYPE = "application/problem+json"
_TOO_LARGE = f"a request holds at most {format_size(MAX_REQUEST_BYTES)}. Split it into several batches."


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(json.dumps(vars(body)), status, headers, MEDIA_TYPE)


def _describe(error: Mapping[str, Any]) -> str:
    """Never with the value, which may be a secret."""
    path = [part for part in error["loc"][1:] if part not in ("", "-", "int", "str", "float")]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    if error["type"] == "json_invalid" or not field:
        return "body: send a JSON object, with Content-Type: application/json. See /openapi.json."
    if error["type"] == "extra_forbidden":
        near = difflib.get_close_matches(str(path[-1]), NewJobs.model_fields.keys() - {path[-1]}, n=1)
        return f"{field}: no such field here. " + (
            f"Did you mean {near[0]!r}?" if near else "See /openapi.json."
        )
    if error["type"] == "too_long" and field == "commands":
        return f"commands: a batch holds at most {MAX_BATCH_JOBS:,} jobs. Split it."
    return f"{field}: {error['msg']}. See /openapi.json."


class _SizeLimit:
    """Refuses an oversized body before it is read, or as soon as it shows itself."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        declared = int(dict(scope.get("headers", ())).get(b"content-length", 0))
        received = 0

        async def counting() -> Message:
            nonlocal received
            if max(declared, received) > MAX_REQUEST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            message = await receive()
            received += len(message.get("body", b""))
            return message

        await self._app(scope, counting, send)


def install(app: FastAPI) -> None:
    app.add_middleware(_SizeLimit)

    @app.exception_handler(QueueError)
    async def refused(request: Request, error: QueueError) -> Response:
        return problem(error.http_status, str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return problem(422, _describe(error.errors()[0]))

    @app.exception_handler(HTTPException)
    async def unroutable(request: Request, error: HTTPException) -> Response:
        plain = error.detail == HTTPStatus(error.status_code).phrase
        detail = (
            f"there is no {request.method} {request.url.path}. See /openapi.json." if plain else error.detail
        )
        return problem(error.status_code, detail, error.headers)

    @app.exception_handler(Exception)
    async def broken(request: Request, error: Exception) -> Response:
        log = request.app.state.parts[Settings].instance.log
        return problem(500, f"the daemon failed with {type(error).__name__}. The details are in {log}.")
