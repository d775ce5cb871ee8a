"""Reserving the room that a waiting job will get, so that later jobs start only where they do not delay it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.scheduling.fitting import Claim, Fitter, Wait, drained
from gpuqueue.scheduling.snapshot import Snapshot, Tenant


def soonest_claim(job: int, fitter: Fitter, snapshot: Snapshot, earlier: Sequence[Claim]) -> Claim | None:
    """The soonest place that ending jobs will leave. None if outsiders, faults or pauses are the cause."""

    def end_of(tenant: Tenant) -> float:
        if tenant.borrows:
            return snapshot.now
        return math.inf if tenant.ends_at is None else tenant.ends_at

    reserved = {uuid for claim in earlier for uuid in claim.gpus}
    future = drained(
        replace(snapshot, cards=tuple(card for card in snapshot.cards if card.gpu.uuid not in reserved))
    )
    leaving = sorted((tenant for tenant in snapshot.tenants if not tenant.endless), key=end_of)
    places = fitter(future.without(leaving), ())
    if isinstance(places, Wait):
        return None
    # Fewer tenants never make less room, so the fewest that must leave can be found by halving.
    low, high = 0, len(leaving)
    while low < high:
        middle = (low + high) // 2
        if isinstance(verdict := fitter(future.without(leaving[:middle]), ()), Wait):
            low = middle + 1
        else:
            high, places = middle, verdict
    at = end_of(leaving[high - 1]) if high else snapshot.now
    return Claim(job, places, future.without(leaving[:high]).adding(*places), None if at == math.inf else at)
