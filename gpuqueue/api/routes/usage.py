"""The route that says who has used the GPUs."""

import time
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from gpuqueue.api.parameters import TheAccounting
from gpuqueue.api.responses import Moment
from gpuqueue.model.accounts import Total
from gpuqueue.model.limits import MAX_NUMBER
from gpuqueue.model.units import format_moment

router = APIRouter(tags=["machine"])


class UserUsage(BaseModel):
    user: str
    jobs: int
    gpu_hours: float = Field(description="weighted by the share of a GPU that was held")
    waited: float = Field(description="seconds in the queue, in all, not counting holds and `begin`")
    mean_wait: float
    memory_used_ratio: float | None = Field(description="peak GPU memory over that held, weighted by time")


class BatchUsage(UserUsage):
    batch: int
    name: str


class Usage(BaseModel):
    since: Moment
    users: list[UserUsage]
    batches: list[BatchUsage]


def _sum(totals: Sequence[Total]) -> UserUsage:
    jobs, waited, held = (
        sum(getattr(total, name) for total in totals) for name in ("jobs", "waited", "held")
    )
    return UserUsage(
        user=totals[0].user,
        jobs=jobs,
        gpu_hours=sum(total.gpu_seconds for total in totals) / 3600,
        waited=round(waited, 3),
        mean_wait=round(waited / jobs, 3),
        memory_used_ratio=round(sum(total.used for total in totals) / held, 4) if held else None,
    )


@router.get("/v1/usage")
async def get_usage(
    accounting: TheAccounting,
    since: Annotated[float, Query(ge=0, le=MAX_NUMBER, description="this many seconds ago")] = 30 * 86400,
    user: str | None = None,
) -> Usage:
    """GPU-hours, waiting and memory, by user and by batch, with running jobs so far."""
    start = max(0.0, time.time() - since)
    totals = [total for total in await accounting.totals(start) if user in (None, total.user)]
    by_user: dict[str, list[Total]] = {}
    for total in totals:
        by_user.setdefault(total.user, []).append(total)
    return Usage(
        since=format_moment(start),
        users=sorted(map(_sum, by_user.values()), key=lambda usage: -usage.gpu_hours),
        batches=[BatchUsage(**vars(_sum([total])), batch=total.batch, name=total.name) for total in totals],
    )
