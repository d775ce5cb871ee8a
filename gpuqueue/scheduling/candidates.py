"""A job as the scheduler takes it, given what has been learned about its command."""

from collections.abc import Iterable

from gpuqueue.model.job import Job
from gpuqueue.model.usage import Estimate
from gpuqueue.scheduling.filters import unsuitable
from gpuqueue.scheduling.retry import share_of
from gpuqueue.scheduling.signatures import signature_of
from gpuqueue.scheduling.snapshot import Candidate, Card, Packing


def fits_somewhere(job: Job, estimate: Estimate, cards: Iterable[Card]) -> bool:
    """If an estimate is more than any GPU that the job may use has, only trying will tell."""
    return any(estimate.peak <= card.total and not unsuitable(card.gpu, job.request) for card in cards)


def packing_of(job: Job, estimate: Estimate | None) -> Packing | None:
    if not job.request.learns:
        return None
    bet = f"{job.uid}:{signature_of(job).program}"
    if estimate is None:
        return Packing(bet=bet)
    return Packing(estimate.use, estimate.compute, None if estimate.confirmed else bet)


def candidate_of(job: Job, estimate: Estimate | None, seconds: float | None) -> Candidate:
    return Candidate(
        job.id,
        job.batch,
        job.request,
        share_of(job, estimate),
        max_workers=job.max_workers,
        seconds=seconds,
        uid=job.uid,
        precedence=job.priority if job.overrides else 0,
        gang=job.gang,
        packing=packing_of(job, estimate),
    )
