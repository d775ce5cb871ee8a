"""The jobs that could start next, and what their gangs need."""

from gpuqueue.daemon.machine import Machine
from gpuqueue.model.job import Job
from gpuqueue.model.request import Request
from gpuqueue.model.states import State
from gpuqueue.scheduling.snapshot import Candidate, Crew
from gpuqueue.store import gates, queue
from gpuqueue.store.database import Connection

_LANE_DEPTH = 24


async def due_jobs(machine: Machine, db: Connection, turn: int = 0) -> tuple[list[Job], list[Crew]]:
    """In the order in which one user's go. The crews include those of gangs that are under way."""
    heads = {job.id: job for job in await queue.heads(db, _LANE_DEPTH, turn)}
    jobs = [*heads.values(), *(run.job for run in machine.running.values())]
    members: dict[int, list[Job]] = {job.gang: [] for job in jobs if job.gang}
    for job in await queue.crews(db, members):
        members[job.gang or 0].append(job)
        # Room that is kept for a gang must not stand empty because its jobs are far down their lane.
        if job.state is State.QUEUED and not job.blocked and not job.not_before:
            heads.setdefault(job.id, job)
    # Gates are settled a few at a time, and one that is still to be may no longer be open.
    unsure = await gates.stale_among(db, {job.gate for job in heads.values() if job.gate})
    due = sorted((job for job in heads.values() if job.gate not in unsure), key=lambda job: job.order)
    return due, [await _crew(machine, db, gang, waiting) for gang, waiting in members.items()]


async def _crew(machine: Machine, db: Connection, gang: int, waiting: list[Job]) -> Crew:
    services = [await machine.candidate(db, job) for job in waiting if job.request.service]
    # As if nothing had been learned of a client, since it stands for others too.
    clients: dict[Request, Candidate] = {
        job.request: Candidate(
            job.id, job.batch, job.request, job.request.declared_share, uid=job.uid, gang=gang
        )
        for job in reversed(waiting)
        if not job.request.service and job.state is State.QUEUED
    }
    return Crew(gang, tuple(services), tuple(clients.values()))
