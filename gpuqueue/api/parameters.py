"""What routes are handed: the machine, the caller, and the jobs that a request names."""

import hashlib
import time
from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request

from gpuqueue.daemon import reports
from gpuqueue.daemon.machine import Machine
from gpuqueue.model.batch import Receipt
from gpuqueue.model.caller import Caller
from gpuqueue.model.errors import InputError
from gpuqueue.model.job import Job
from gpuqueue.model.limits import MAX_NUMBER
from gpuqueue.model.selection import Search, Selection, parse_selection
from gpuqueue.model.states import State


async def _machine(request: Request) -> Machine:
    machine: Machine = request.app.state.machine
    return machine


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


TheMachine = Annotated[Machine, Depends(_machine)]
TheCaller = Annotated[Caller, Depends(_caller)]
Number = Annotated[int, Query(ge=0, le=MAX_NUMBER)]
_Words = Annotated[
    list[str] | None, Query(description="ids (`7`), ranges (`7-12`) and batches (`@3`, `@name`)")
]


async def _job(machine: TheMachine, caller: TheCaller, id: Annotated[int, Path(ge=0, le=MAX_NUMBER)]) -> Job:
    [job] = await reports.find_jobs(machine, await reports.resolve(machine, caller, Selection(ids=(id,))))
    return job


async def _selection(machine: TheMachine, caller: TheCaller, select: _Words = None) -> Selection:
    return await reports.resolve(machine, caller, parse_selection(select or ()))


Selected = Annotated[Selection, Depends(_selection)]


async def _own_job(caller: TheCaller, job: Annotated[Job, Depends(_job)]) -> Job:
    job.require_oversight(caller, "do that")
    return job


async def _changeable(machine: TheMachine, caller: TheCaller, selection: Selected) -> Selection:
    return await reports.overseen(machine, caller, selection)


Changeable = Annotated[Selection, Depends(_changeable)]


async def _receipt(
    request: Request,
    idempotency_key: Annotated[
        str | None,
        Header(max_length=255, description="a repeat with the same key and body gets the same batch"),
    ] = None,
) -> Receipt | None:
    return (
        Receipt(idempotency_key, hashlib.sha256(await request.body()).hexdigest())
        if idempotency_key
        else None
    )


async def _named(selection: Changeable) -> Selection:
    if not selection.words:
        raise InputError("select: name the jobs, as in select=7, select=7-12 or select=@3.")
    return selection


async def _filtered(
    selection: Selected,
    caller: TheCaller,
    state: Annotated[list[State] | None, Query()] = None,
    batch: Annotated[int | None, Query(ge=0, le=MAX_NUMBER)] = None,
    user: str | None = None,
    search: Annotated[
        str | None,
        Query(max_length=200, description="part of a name, or of a command that the caller may see"),
    ] = None,
    recent: Annotated[
        float | None,
        Query(ge=0, le=MAX_NUMBER, description="leave out jobs that ended more than this many seconds ago"),
    ] = None,
) -> Selection:
    since = None if recent is None else time.time() - recent
    sought = Search(search, None if caller.admin else caller.uid) if search else None
    return selection._replace(states=tuple(state or ()), batch=batch, user=user, since=since, search=sought)


TheJob = Annotated[Job, Depends(_job)]
OwnJob = Annotated[Job, Depends(_own_job)]
TheReceipt = Annotated[Receipt | None, Depends(_receipt)]
Named = Annotated[Selection, Depends(_named)]
Filtered = Annotated[Selection, Depends(_filtered)]
