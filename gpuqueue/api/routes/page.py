"""The routes that serve the web page's files. They hold no data, so they need no token."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Response

router = APIRouter(include_in_schema=False)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # With Trusted Types and no policy, the browser itself refuses to take any string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_Tag = Annotated[str | None, Header()]


@cache
def _files() -> dict[str, bytes]:
    """Read together, so that an upgrade on disk cannot mix two versions' modules."""
    folder = Path(__file__).parents[1] / "static"
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix in _TYPES}


@router.get("/")
async def get_page(if_none_match: _Tag = None) -> Response:
    return await get_page_file("index.html", if_none_match)


@router.get("/static/{name}")
async def get_page_file(name: str, if_none_match: _Tag = None) -> Response:
    if (content := _files().get(name)) is None:
        raise HTTPException(404)
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}
    if if_none_match == headers["ETag"]:
        return Response(None, 304, headers)
    return Response(content, 200, headers, _TYPES[Path(name).suffix])
