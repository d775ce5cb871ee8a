"""The two connections: one that writes, a transaction at a time, and one that reads what is committed."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import aiosqlite

from gpuqueue.model.errors import StorageError
from gpuqueue.store.migrate import prepare, shipped_migrations

Connection = aiosqlite.Connection


class Database:
    def __init__(self, writer: Connection, reader: Connection) -> None:
        self._writer = writer
        self.reader = reader
        self._lock = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator["Database"]:
        prepare(path, shipped_migrations())
        async with AsyncExitStack() as stack:
            try:
                writer = await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None))
                await writer.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                    "PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = ON;"
                )
                reader = await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None))
                await reader.executescript("PRAGMA query_only = ON; SELECT count(*) FROM pauses;")
            except sqlite3.OperationalError as error:
                raise StorageError(f"cannot open {path}: {error}. Check its disk's space.") from None
            writer.row_factory = reader.row_factory = sqlite3.Row
            yield cls(writer, reader)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """On disk when the block ends, or not at all."""
        async with self._lock:
            try:
                try:
                    await self._writer.execute_fetchall("BEGIN IMMEDIATE")
                    yield self._writer
                    await self._writer.commit()
                except BaseException:
                    await self._writer.rollback()
                    raise
            except sqlite3.OperationalError as error:
                if not any(word in str(error) for word in ("disk", "locked", "readonly", "unable to open")):
                    raise
                raise StorageError(
                    f"the queue's database cannot be written ({error}), so nothing was changed. "
                    "If its disk is full, free some space, as with `gpuqueue prune`."
                ) from None


async def rows(db: Connection, sql: str, parameters: Sequence[object] = ()) -> list[sqlite3.Row]:
    return list(await db.execute_fetchall(sql, parameters))


async def column(db: Connection, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
    return [row[0] for row in await rows(db, sql, parameters)]


async def value(db: Connection, sql: str, parameters: Sequence[object] = ()) -> Any:
    """The first column of the first row, or None."""
    return next(iter(await column(db, sql, parameters)), None)


async def insert(db: Connection, table: str, **values: object) -> int:
    sql = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
    row = await db.execute_insert(sql, list(values.values()))
    assert row
    return int(row[0])
