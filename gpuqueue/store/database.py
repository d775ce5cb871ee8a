"""The two connections: one that writes, a transaction at a time, and one that reads what is committed."""

import asyncio
import sqlite3
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite

from gpuqueue.model.errors import StorageError
from gpuqueue.store.migrate import prepare, shipped_migrations

Connection = aiosqlite.Connection
T = TypeVar("T")


class _Writer(Connection):
    """aiosqlite hands each statement to its thread, which takes longer than most of them. This can hand over many."""

    _driver: threading.Thread | None = None

    async def _execute(self, fn: Callable[..., T], *args: object, **kwargs: object) -> T:
        if threading.current_thread() is self._driver:
            return fn(*args, **kwargs)
        result: T = await super()._execute(fn, *args, **kwargs)  # type: ignore[no-untyped-call]
        return result

    async def at_once(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await self._execute(self._drive, work)

    def _drive(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self._driver = threading.current_thread()
        with closing(work()) as steps:
            try:
                steps.send(None)
            except StopIteration as end:
                result: T = end.value
                return result
        raise AssertionError("it awaited something besides this connection")


class Database:
    def __init__(self, writer: _Writer, reader: Connection) -> None:
        self._writer = writer
        self.reader = reader
        self._lock = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator["Database"]:
        prepare(path, shipped_migrations())
        connect = partial(sqlite3.connect, path, isolation_level=None)
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(writer := _Writer(connect, iter_chunk_size=64))
                await writer.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                    "PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = ON;"
                )
                reader = await stack.enter_async_context(Connection(connect, iter_chunk_size=64))
                await reader.executescript("PRAGMA query_only = ON; SELECT count(*) FROM pauses;")
            except sqlite3.OperationalError as error:
                raise StorageError(f"cannot open {path}: {error}. Check its disk's space.") from None
            writer.row_factory = reader.row_factory = sqlite3.Row
            yield cls(writer, reader)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """On disk when the block ends, or not at all."""
        async with self._lock, self._committing():
            yield self._writer

    async def transact(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """A quicker `transaction`. `work` runs on the writer's thread, so it may await only that connection."""

        async def whole() -> T:
            async with self._committing():
                return await work(self._writer)

        async with self._lock:
            return await self._writer.at_once(whole)

    @asynccontextmanager
    async def _committing(self) -> AsyncIterator[None]:
        try:
            try:
                await self._writer.execute_fetchall("BEGIN IMMEDIATE")
                yield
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


async def insert_many(
    db: Connection, table: str, columns: Sequence[str], records: Iterable[Sequence[object]]
) -> None:
    """Columns that stay NULL, as they do by default, are left out: sqlite3 takes long to bind a None."""
    records = iter(records)
    while some := list(islice(records, 2000)):
        used = [n for n, cells in enumerate(zip(*some, strict=True)) if cells.count(None) < len(some)]
        sql = f"INSERT INTO {table} ({', '.join(columns[n] for n in used)}) VALUES ({', '.join('?' * len(used))})"
        await db.executemany(sql, map(itemgetter(*used), some))
