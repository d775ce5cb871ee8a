"""What attempts cost their owners: for `usage`, and for whose turn it is."""

import time
from collections.abc import Iterable

from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.running import Running
from gpuqueue.model.accounts import Bill, Total
from gpuqueue.scheduling.fairness import SERVED_SECONDS, accrued, decayed
from gpuqueue.scheduling.snapshot import Standing
from gpuqueue.store import ledger
from gpuqueue.store.database import Connection


def _bill(machine: Machine, run: Running, until: float) -> Bill:
    job, began, peak, known = (
        run.job,
        run.attempt.started_at,
        run.usage.peak.gpu_mem or None,
        machine.known_gpus,
    )
    totals = [known[uuid].memory_total if uuid in known else None for uuid in run.gpus]
    # Declaring little and taking much saves nothing.
    gpus = sum(max(run.share.part_of(total), (peak or 0) / total if total else 0) for total in totals)
    charge = (
        run.attempt.grant.charge.gpu_mem or None if run.share == run.attempt.grant.share else run.share.size
    )
    held, used = (size and size * len(totals) for size in (charge, peak))
    waited = max(0.0, began - job.ready_at)
    return Bill(job.uid, job.user, job.batch, job.batch_name, job.id, gpus, held, used, waited, began, until)


def _decayed(stored: tuple[float, float] | None, now: float, half_life: float) -> float:
    return decayed(stored[0], now - stored[1], half_life) if stored else 0.0


async def consume(
    machine: Machine, db: Connection, uid: int, gpus: float, since: float, until: float
) -> None:
    half_life = machine.config.half_life
    past = _decayed((await ledger.consumption(db)).get(uid), until, half_life)
    await ledger.set_consumption(db, uid, past + accrued(gpus, until - since, half_life), until)


async def settle(machine: Machine, db: Connection, run: Running, at: float) -> None:
    await ledger.add(db, bill := _bill(machine, run, at))
    await consume(machine, db, bill.uid, bill.gpus, bill.started_at, at)


async def standings(machine: Machine, db: Connection, waiting: Iterable[int]) -> dict[int, Standing]:
    """Of those users, and of everybody who has a job running."""
    now, runs, half_life = time.time(), list(machine.running.values()), machine.config.half_life
    users = {*waiting, *(run.job.uid for run in runs)}
    stored = await ledger.consumption(db) if len(users) > 1 else {}
    bills = [_bill(machine, run, now) for run in runs] if len(users) > 1 else []
    return {
        uid: Standing(
            machine.people[uid].quotas,
            _decayed(stored.get(uid), now, half_life)
            + sum(accrued(bill.gpus, now - bill.started_at, half_life) for bill in bills if bill.uid == uid),
            served=uid in stored and now - stored[uid][1] < SERVED_SECONDS,
        )
        for uid in users
    }


async def totals(machine: Machine, since: float) -> list[Total]:
    now = time.time()
    running = [_bill(machine, run, now) for run in machine.running.values() if not run.ended]
    return await ledger.totals(machine.db.reader, since, running)
