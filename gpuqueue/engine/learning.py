"""Remembers what runs used, and says what a job is expected to need."""

from dataclasses import dataclass, field
from itertools import count

from gpuqueue.model.job import Job
from gpuqueue.model.request import Estimate
from gpuqueue.model.resources import Resources
from gpuqueue.model.usage_record import Arguments, Signature, UsageRecord
from gpuqueue.scheduling.estimates import RUNS_KEPT, Evidence
from gpuqueue.scheduling.signatures import signature_of
from gpuqueue.store import usage_records
from gpuqueue.store.database import Connection, Transaction

_RUNS_PER_PROGRAM = 300
_RUNS_IN_ALL = 100_000
_PROGRAMS_IN_MEMORY = 512
_REVISIONS_KEPT = 10_000


@dataclass
class _Program:
    stored: dict[int, UsageRecord]
    evidence: Evidence | None = None
    estimates: dict[Arguments, Estimate | None] = field(default_factory=dict)


class Learning:
    def __init__(self) -> None:
        self._programs: dict[tuple[int, str], _Program] = {}  # by uid and program
        self._level: dict[tuple[int, str], list[UsageRecord]] = {}
        self._counter = count(1)
        self._revisions: dict[tuple[int, str], int] = {}
        self._base_revision = 0  # of all other programs

    def revision(self, uid: int, signature: Signature) -> int:
        """It changes whenever the answers for that program may have."""
        return self._revisions.get((uid, signature.program), self._base_revision)

    async def estimate(self, db: Connection, uid: int, signature: Signature) -> Estimate | None:
        program, evidence = await self._evidence(db, (uid, signature.program))
        if signature.arguments not in program.estimates:
            program.estimates[signature.arguments] = evidence.memory(signature.arguments)
        return program.estimates[signature.arguments]

    async def seconds(self, db: Connection, job: Job, signature: Signature) -> float | None:
        """The time within which the job is known to end: its limit, or what similar commands took."""
        _, evidence = await self._evidence(db, (job.uid, signature.program))
        return min(filter(None, [job.request.time, evidence.seconds(signature.arguments)]), default=None)

    def count_level_runs(self, runs: list[tuple[Job, Resources]]) -> None:
        """These jobs are still running, and have been level at these peaks for a while."""
        level: dict[tuple[int, str], list[UsageRecord]] = {}
        for job, peak in runs:
            signature = signature_of(job)
            run = UsageRecord(signature.arguments, job.id, peak.gpu_mem, running=True)
            level.setdefault((job.uid, signature.program), []).append(run)
        for key in level.keys() | self._level.keys():
            if level.get(key) != self._level.get(key):
                self._revise(key)
        self._level = level

    async def record(self, tx: Transaction, job: Job, peak: Resources, seconds: float | None) -> None:
        signature = signature_of(job)
        run = UsageRecord(signature.arguments, job.id, peak.gpu_mem or None, seconds)
        number = await usage_records.add(tx, job.uid, signature.program, run)
        runs = await usage_records.of_program(tx, job.uid, signature.program)
        alike = [key for key, other in runs.items() if other.arguments == signature.arguments]
        stale = {*alike[:-RUNS_KEPT], *list(runs)[:-_RUNS_PER_PROGRAM]}
        await usage_records.remove(tx, stale, and_below=number - _RUNS_IN_ALL)
        kept = _Program({key: runs[key] for key in runs if key not in stale})
        tx.after_commit(lambda: self._remember((job.uid, signature.program), kept))
        tx.after_commit(lambda: self._revise((job.uid, signature.program)))

    def _revise(self, key: tuple[int, str]) -> None:
        if key in self._programs:
            self._programs[key] = _Program(self._programs[key].stored)
        if len(self._revisions) > _REVISIONS_KEPT:
            self._revisions, self._base_revision = {}, next(self._counter)
        self._revisions[key] = next(self._counter)

    def _remember(self, key: tuple[int, str], program: _Program) -> None:
        self._programs.pop(key, None)
        self._programs[key] = program
        if len(self._programs) > _PROGRAMS_IN_MEMORY:
            del self._programs[next(iter(self._programs))]

    async def _evidence(self, db: Connection, key: tuple[int, str]) -> tuple[_Program, Evidence]:
        program = self._programs.get(key) or _Program(await usage_records.of_program(db, *key))
        program = self._programs.get(key, program)  # a commit may have brought a newer one meanwhile
        self._remember(key, program)
        if program.evidence is None:
            program.evidence = Evidence([*program.stored.values(), *self._level.get(key, ())])
        return program, program.evidence
