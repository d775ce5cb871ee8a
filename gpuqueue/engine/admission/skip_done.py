"""What --skip-done leaves out."""

import asyncio
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuqueue.model.batch import NewBatch, NewJob
from gpuqueue.model.needs import Need, Wanted
from gpuqueue.model.selection import format_ids
from gpuqueue.store import batches
from gpuqueue.store.database import Connection


async def skip_done(db: Connection, batch: NewBatch) -> tuple[NewBatch, list[str], dict[int, str]]:
    """The rest of the batch, notes, and the `log_copy` of the success that stands for each skipped job."""
    successes = await batches.successes(db, {job.identity for job in batch.jobs})
    done = {
        index: found.pop() for index, job in enumerate(batch.jobs) if (found := successes.get(job.identity))
    }
    kept = await asyncio.to_thread(_still_to_run, batch.jobs, done)
    skipped = {index: done[index] for index in done.keys() - kept}
    steps = [
        job.entry.line or 0
        for index in (skipped if kept else ())
        if not (job := batch.jobs[index]).terms.request.gpus
        and job.entry.stage > batch.jobs[kept[0]].entry.stage
    ]
    rest = replace(batch, jobs=await asyncio.to_thread(_only, batch.jobs, kept))
    notes = [out_of_turn(steps)] if steps else []
    if outdated := _outdated_lines(batch.jobs, done.keys() & kept):
        notes.append(
            f"line {format_ids(outdated)} succeeded before, but runs again because it waits for a job that does. "
            "If it does not need that job, add --order none."
        )
    return rest, notes, {index: log for index, log in skipped.items() if log}


def out_of_turn(lines: Sequence[int]) -> str:
    return (
        f"later steps of the list (line {format_ids(lines)}) have already run, and do not run again. If they changed "
        "files that the jobs above them read, as `cp` or `sed -i` may, cancel these jobs and put the files back first."
    )


def _outdated_lines(jobs: Sequence[NewJob], repeated: Collection[int]) -> list[int]:
    """The lines of those that run again only because the reader of their list had them wait."""
    return [
        jobs[index].entry.line or 0
        for index in repeated
        if jobs[index].terms.request.gpus and any(need.evidence for need in jobs[index].needs)
    ]


def _still_to_run(jobs: Sequence[NewJob], done: Collection[int]) -> list[int]:
    """As `make` has it, a job whose needs run again does too.

    A service or a guard stays while any job that needs it does. A guard makes nothing itself, so the jobs below it
    are outdated only if the guard is, by a job above it.
    """
    due = [0]  # how many of the jobs before each index are
    is_outdated: list[bool] = []

    def outdates(need: Need) -> bool:
        if need.on is Wanted.PASS:
            return any(is_outdated[index] for index in need.span)
        return due[need.last + 1] > due[need.first]

    for index, job in enumerate(jobs):
        outdated = any(map(outdates, job.needs))
        is_outdated.append(outdated)
        due.append(due[-1] + (outdated or index not in done))
    kept: list[int] = []
    wanted: set[int] = set()
    for index in reversed(range(len(jobs))):
        if index in wanted or due[index + 1] > due[index]:
            kept.append(index)
            for need in jobs[index].needs:
                if need.on in (Wanted.READY, Wanted.PASS):
                    wanted.update(need.span)
    return kept[::-1]


def _only(jobs: Sequence[NewJob], kept: Sequence[int]) -> list[NewJob]:
    """Those, with their needs by the new indices."""

    def moved(need: Need) -> Need:
        return replace(need, first=bisect_left(kept, need.first), last=bisect_left(kept, need.last + 1) - 1)

    return [replace(jobs[index], needs=tuple(map(moved, jobs[index].needs))) for index in kept]
