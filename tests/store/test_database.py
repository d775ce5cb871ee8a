"""A transaction is stored whole or not at all, and its effects follow only a commit."""

import asyncio

import pytest

from gpuqueue.store import gpus
from gpuqueue.store.database import Database


@pytest.mark.parametrize("error", [KeyError, asyncio.CancelledError])
def test_work_that_fails_is_undone_and_has_no_effect(tmp_path, error):
    effects = []

    async def pause(db, target, error=None):
        async with db.transaction() as tx:
            await gpus.set_pauses(tx, [target])
            tx.after_commit(lambda: effects.append(target))
            assert target not in effects
            if error:
                raise error

    async def run():
        async with Database.open(tmp_path / "queue.db") as db:
            await pause(db, "kept")
            with pytest.raises(error):
                await pause(db, "undone", error)
            async with db.transaction() as tx:
                return await gpus.pauses(tx), await gpus.pauses(db.reader)

    assert asyncio.run(run()) == ({"kept"}, {"kept"})
    assert effects == ["kept"]


def test_an_effect_that_fails_does_not_stop_the_later_ones(tmp_path, caplog):
    effects = []

    async def run():
        async with Database.open(tmp_path / "queue.db") as db, db.transaction() as tx:
            tx.after_commit(lambda: effects.append(1))
            tx.after_commit(lambda: 1 / 0)
            tx.after_commit(lambda: effects.append(2))

    asyncio.run(run())
    assert effects == [1, 2]
    assert "ZeroDivisionError" in caplog.text
