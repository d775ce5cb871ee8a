"""The GPUs that have been seen, and which are paused or set aside."""

from collections.abc import Iterable

from gpuqueue.model.gpu import Gpu, Vendor
from gpuqueue.store.database import Connection, column, rows

EVERYTHING = "*"
EVERYBODY = -1  # in place of a uid


async def remember(db: Connection, gpus: Iterable[Gpu]) -> None:
    await rows(db, "UPDATE gpus SET present = 0")
    await db.sqlite.executemany(
        "INSERT OR REPLACE INTO gpus VALUES (?, ?, ?, ?, ?, 1)",
        [(gpu.uuid, gpu.index, gpu.name, gpu.vendor.value, gpu.memory_total) for gpu in gpus],
    )


async def seen(db: Connection, *, ever: bool) -> list[Gpu]:
    """All that were ever here, or only those of the last reading that found any."""
    found = await rows(db, "SELECT number, uuid, name, vendor, memory FROM gpus WHERE present OR ?", [ever])
    return [Gpu(index, uuid, name, Vendor(vendor), "", memory) for index, uuid, name, vendor, memory in found]


async def pauses(db: Connection) -> frozenset[str]:
    return frozenset(await column(db, "SELECT target FROM pauses"))


async def set_pauses(db: Connection, targets: Iterable[str]) -> None:
    await rows(db, "DELETE FROM pauses")
    await db.sqlite.executemany("INSERT INTO pauses VALUES (?)", [(target,) for target in targets])


async def set_aside(db: Connection) -> dict[tuple[str, int], str]:
    return {
        (uuid, uid): reason for uuid, uid, reason in await rows(db, "SELECT uuid, uid, reason FROM set_aside")
    }


async def put_aside(db: Connection, uuid: str, uid: int, reason: str) -> None:
    await rows(db, "INSERT OR REPLACE INTO set_aside VALUES (?, ?, ?)", [uuid, uid, reason])


async def restore(db: Connection, uuid: str, uid: int) -> None:
    await rows(db, "DELETE FROM set_aside WHERE uuid = ? AND uid = ?", [uuid, uid])
