"""Which borrowers must give way to a waiting job."""

from collections.abc import Sequence

from gpuqueue.scheduling.fitting import Claim, Fitter, Wait, drained
from gpuqueue.scheduling.snapshot import Snapshot


def preempting_claim(job: int, fitter: Fitter, snapshot: Snapshot, earlier: Sequence[Claim]) -> Claim | None:
    """A place that borrowers can be made to leave. Its future lacks those that must, and no others."""
    if not any(tenant.borrows for tenant in snapshot.tenants):
        return None
    future = drained(snapshot)
    # Each is spared if it can be: the oldest first, which has most to lose, and last those that are ending anyway.
    leaving = sorted((t for t in snapshot.tenants if t.borrows or t.stopping), key=lambda t: t.stopping)
    places = fitter(future.without(leaving), earlier)
    if isinstance(places, Wait):
        return None
    for spared in list(leaving):
        rest = [other for other in leaving if other is not spared]
        if not isinstance(verdict := fitter(future.without(rest), earlier), Wait):
            leaving, places = rest, verdict
    return Claim(job, places, future.without(leaving).adding(*places), snapshot.now, preempts=True)
