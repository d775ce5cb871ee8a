"""When jobs should start, when a batch should finish, and whether it could have finished sooner."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from gpuqueue.model.job import Job
from gpuqueue.model.units import GIB, format_size
from gpuqueue.scheduling.plan import plan
from gpuqueue.scheduling.snapshot import Candidate, FairShare, Snapshot

_LITTLE = 0.45
_MOST_STARTS = 100


def start_times(
    snapshot: Snapshot, queue: Sequence[Candidate], lasts: Mapping[int, float | None], horizon: Set[int]
) -> dict[int, float]:
    """Plays the scheduler forward, for as long as some job's end is known. Any other is taken to run on.

    `lasts` has each queued job's likely seconds. Behind a job of `horizon` stand others that `queue` leaves
    out, so nothing can be told after its start.
    """
    starts: dict[int, float] = {}
    snapshot = replace(snapshot, cards=tuple(replace(card, draining=False) for card in snapshot.cards))
    while True:
        for placement in plan(snapshot, queue).starts:
            starts[placement.job], seconds = snapshot.now, lasts[placement.job]
            snapshot = snapshot.adding(replace(placement, ends_at=seconds and snapshot.now + seconds))
        queue = [job for job in queue if job.job not in starts]
        ends = [placement.ends_at for placement in snapshot.placements if placement.ends_at]
        if not (queue and ends) or len(starts) >= _MOST_STARTS or horizon & starts.keys():
            return starts
        now = max(snapshot.now, min(ends))
        staying = tuple(
            placement for placement in snapshot.placements if not placement.ends_at or placement.ends_at > now
        )
        snapshot = replace(snapshot, now=now, placements=staying, users=_fair_shares_at(now, snapshot))


def _fair_shares_at(moment: float, snapshot: Snapshot) -> dict[int, FairShare]:
    """With what each user's jobs will have used by then, which decides whose turn it is."""
    users = {uid: replace(fair_share, served=False) for uid, fair_share in snapshot.users.items()}
    for card in snapshot.cards:
        for placement in snapshot.on(card):
            before = users.get(placement.uid, FairShare())
            used = before.used + placement.share.part_of(card.total) * (moment - snapshot.now)
            users[placement.uid] = replace(before, used=used, served=True)
    return users


def finish_time(now: float, started: Sequence[float], queued: int, seconds: float) -> float:
    """If jobs go on taking that long, as many at a time as are running now."""
    free = sorted(max(now, start + seconds) for start in started)
    if not queued:
        return free[-1]
    rounds, slot = divmod(queued - 1, len(free))
    return free[slot] + (rounds + 1) * seconds


def sharing_advice(succeeded: Sequence[Job]) -> str | None:
    """For a finished batch that used little of the GPU memory that it held."""
    attempts = [job.attempt for job in succeeded if job.attempt and not job.request.learns]
    pairs = [(attempt.usage.peak.gpu_mem, attempt.allocation.charge.gpu_mem) for attempt in attempts]
    used = [(peak, held) for peak, held in pairs if peak and held]
    if len(used) < 2 or (share := sum(peak for peak, _ in used) / sum(held for _, held in used)) > _LITTLE:
        return None
    most = max(peak for peak, _ in used)
    return (
        f"used {share:.0%} of the GPU memory that it held, and at most {format_size(most)} a job. "
        f"With --gpu-mem auto (or --gpu-mem {math.ceil(most * 1.1 / GIB)}G), more of its jobs would run at once."
    )
