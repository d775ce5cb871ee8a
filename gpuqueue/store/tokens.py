"""Tokens, found by their digests."""

import json
import sqlite3

from gpuqueue.model.token import Token
from gpuqueue.store.database import Connection, insert, rows

_VALID = """SELECT id, uid, user, name, read_only, hard_ulimits, created_at, expires_at FROM tokens
            WHERE (expires_at IS NULL OR expires_at > ?)"""


def _to_token(row: sqlite3.Row) -> Token:
    number, uid, user, name, read_only, limits, created_at, expires_at = row
    return Token(number, uid, user, name, bool(read_only), json.loads(limits), created_at, expires_at)


async def add(db: Connection, token: Token, digest: str) -> int:
    await rows(db, "DELETE FROM tokens WHERE expires_at <= ?", [token.created_at])
    kept = {name: value for name, value in vars(token).items() if name not in ("id", "limits")}
    return await insert(db, "tokens", digest=digest, hard_ulimits=json.dumps(token.limits), **kept)


async def with_digest(db: Connection, digest: str, now: float) -> Token | None:
    return next(map(_to_token, await rows(db, f"{_VALID} AND digest = ?", [now, digest])), None)


async def valid(db: Connection, now: float) -> list[Token]:
    return [_to_token(row) for row in await rows(db, f"{_VALID} ORDER BY id", [now])]


async def remove(db: Connection, token: int) -> None:
    await rows(db, "DELETE FROM tokens WHERE id = ?", [token])
