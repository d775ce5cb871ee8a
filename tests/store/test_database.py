"""A transaction that runs on the writer's thread is as whole as any other."""

import asyncio

import pytest

from gpuqueue.store import gpus
from gpuqueue.store.database import Database


async def refuse():
    raise KeyError


@pytest.mark.parametrize(("then", "error"), [(refuse, KeyError), (lambda: asyncio.sleep(0), AssertionError)])
def test_work_that_fails_or_awaits_something_else_is_undone(tmp_path, then, error):
    async def spoil(db):
        await gpus.set_pauses(db, ["undone"])
        await then()

    async def run():
        async with Database.open(tmp_path / "queue.db") as db:
            await db.transact(lambda writer: gpus.set_pauses(writer, ["kept"]))
            with pytest.raises(error):
                await db.transact(spoil)
            return await db.transact(gpus.pauses), await gpus.pauses(db.reader)

    assert asyncio.run(run()) == ({"kept"}, {"kept"})
