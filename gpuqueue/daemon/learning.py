"""Remembers what runs used, and says what a job is expected to need."""

from dataclasses import dataclass, field

from gpuqueue.model.footprint import Arguments, Footprint, Likeness
from gpuqueue.model.job import Job
from gpuqueue.model.request import Estimate
from gpuqueue.scheduling.estimates import RUNS_KEPT, Evidence
from gpuqueue.scheduling.likeness import likeness
from gpuqueue.store import footprints
from gpuqueue.store.database import Connection

_RUNS_PER_PROGRAM = 300
_RUNS_IN_ALL = 100_000
_PROGRAMS_IN_MEMORY = 512


@dataclass
class _Program:
    stored: dict[int, Footprint]
    evidence: Evidence | None = None
    estimates: dict[Arguments, Estimate | None] = field(default_factory=dict)


def _likeness(job: Job) -> Likeness:
    return likeness(job.expanded, job.cwd, job.request.gpus)


class Learning:
    def __init__(self) -> None:
        self._programs: dict[tuple[int, str], _Program] = {}
        self._level: dict[tuple[int, str], list[Footprint]] = {}

    async def estimate(self, db: Connection, job: Job) -> Estimate | None:
        program, evidence = await self._evidence(db, job)
        arguments = _likeness(job).arguments
        if arguments not in program.estimates:
            program.estimates[arguments] = evidence.memory(arguments)
        return program.estimates[arguments]

    async def seconds(self, db: Connection, job: Job) -> float | None:
        """The time within which it is known to end: its limit, or what its like took."""
        _, evidence = await self._evidence(db, job)
        return min(filter(None, [job.request.time, evidence.seconds(_likeness(job).arguments)]), default=None)

    def count_level_runs(self, runs: list[tuple[Job, int]]) -> None:
        """These jobs are still running, and have been level at these peaks for a while."""
        level: dict[tuple[int, str], list[Footprint]] = {}
        for job, peak in runs:
            like = _likeness(job)
            level.setdefault((job.uid, like.program), []).append(
                Footprint(like.arguments, job.id, peak, running=True)
            )
        for key in (level.keys() | self._level.keys()) & self._programs.keys():
            if level.get(key) != self._level.get(key):
                self._programs[key] = _Program(self._programs[key].stored)
        self._level = level

    async def record(self, db: Connection, job: Job, peak: int | None, seconds: float | None) -> None:
        program, _ = await self._evidence(db, job)
        like = _likeness(job)
        run = Footprint(like.arguments, job.id, peak, seconds)
        number = await footprints.add(db, job.uid, like.program, run)
        runs = program.stored | {number: run}
        alike = [key for key, other in runs.items() if other.arguments == like.arguments]
        stale = {*alike[:-RUNS_KEPT], *list(runs)[:-_RUNS_PER_PROGRAM]}
        await footprints.remove(db, stale, and_below=number - _RUNS_IN_ALL)
        self._programs[job.uid, like.program] = _Program({key: runs[key] for key in runs if key not in stale})

    def forget(self) -> None:
        """After a rollback, which may have taken back something recorded."""
        self._programs.clear()

    async def _evidence(self, db: Connection, job: Job) -> tuple[_Program, Evidence]:
        key = (job.uid, _likeness(job).program)
        program = self._programs.pop(key, None) or _Program(await footprints.of_program(db, *key))
        program = self._programs.setdefault(key, program)
        if len(self._programs) > _PROGRAMS_IN_MEMORY:
            del self._programs[next(iter(self._programs))]
        if program.evidence is None:
            program.evidence = Evidence([*program.stored.values(), *self._level.get(key, ())])
        return program, program.evidence
