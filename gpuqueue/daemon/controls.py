"""What people do to jobs and GPUs. Each change is committed first; the loop then acts on it."""

import time
from collections.abc import Sequence
from enum import Enum
from typing import Any

from gpuqueue.daemon.admission.feasibility import Feasibility, find_gpus
from gpuqueue.daemon.admission.skipping import out_of_turn
from gpuqueue.daemon.dispatch.dependants import settle_gates
from gpuqueue.daemon.machine import Machine
from gpuqueue.daemon.slurm.records import recall, reconsider
from gpuqueue.model.caller import Caller
from gpuqueue.model.errors import ConflictError, ForbiddenError, InputError
from gpuqueue.model.options import OPTIONS, Options, Scope, overlay
from gpuqueue.model.request import Request
from gpuqueue.model.selection import Selection, name_jobs
from gpuqueue.model.states import FINISHED, UNFINISHED, Reason, State
from gpuqueue.store import attempts, batches, gpus, jobs, notifiers, queue, tallies
from gpuqueue.store.database import Connection
from gpuqueue.waiting import wait_for

_CANCEL_PATIENCE = 2.0


class Action(str, Enum):
    CANCEL = "cancel"
    RETRY = "retry"
    HOLD = "hold"
    RELEASE = "release"


# The states that an action changes, and those in which there is nothing left for it to do.
_APPLIES = {
    Action.CANCEL: (UNFINISHED, FINISHED),
    Action.RETRY: ((State.FAILED, State.CANCELLED), ()),
    Action.HOLD: ((State.QUEUED,), (State.HELD,)),
    Action.RELEASE: ((State.HELD,), (State.QUEUED, State.RUNNING)),
}
_EDITABLE = (State.QUEUED, State.HELD, State.FAILED, State.CANCELLED)


async def act(machine: Machine, action: Action, selection: Selection) -> list[int]:
    """Returns the jobs that it changed."""
    running: list[int] = []
    feasible = await Feasibility.of(machine, wants_gpus=False)
    if action is Action.CANCEL:
        machine.disk.spend_reserve_if_full()
    async with machine.db.transaction() as db:
        if action in (Action.CANCEL, Action.HOLD):
            await recall(machine, db, selection._replace(states=_APPLIES[action][0]))
        chosen, now = await _eligible(db, selection, action.value, *_APPLIES[action]), time.time()
        if action is Action.CANCEL:
            running = await jobs.ids(db, selection._replace(states=(State.RUNNING,)))
            await jobs.move(db, sorted({*chosen} - {*running}), State.CANCELLED, Reason.CANCELLED, now)
            for job in running:
                await attempts.order_stop(db, job, Reason.CANCELLED)
        elif action is Action.HOLD:
            await jobs.move(db, chosen, State.HELD, Reason.HOLD, now)
        else:
            if action is Action.RETRY:
                chosen = sorted({*chosen, *await queue.turned_away_after(db, chosen)})
            await jobs.move(db, chosen, State.QUEUED, None, now)
            if action is Action.RETRY:
                await jobs.update(db, chosen, failures=0, reruns=0, room=None, not_before=None)
            await notifiers.rearm(db, chosen)
            for uid in set((await jobs.owners(db, chosen)).values()):
                await (feasible.check_backlog if action is Action.RETRY else feasible.check_lanes)(db, uid)
        await settle_gates(db)  # so that the next command finds their dependants changed too
        if action in (Action.RETRY, Action.RELEASE):
            await reconsider(machine, db, chosen)
    machine.announce()
    # Most jobs end at once, and then the answer can say so.
    deadline = time.monotonic() + _CANCEL_PATIENCE
    while running:
        change = machine.changed.next
        running = await jobs.ids(machine.db.reader, Selection(ids=tuple(running), states=(State.RUNNING,)))
        if running and not await wait_for(change, deadline - time.monotonic()):
            break
    return chosen


async def cautions(machine: Machine, action: Action, changed: Sequence[int]) -> list[str]:
    running = Selection(ids=tuple(changed), states=(State.RUNNING,))
    in_doubt = action is Action.CANCEL and machine.cluster.used.is_set() and changed
    if in_doubt and (
        left := [job.id for job in await jobs.find(machine.db.reader, running, limit=100) if job.task]
    ):
        return [
            f"Slurm has yet to stop {name_jobs(left)}. It is told until it has; `gpuqueue why` says more."
        ]
    steps = await queue.steps_done_after(machine.db.reader, changed) if action is Action.RETRY else []
    return [out_of_turn(steps)] if steps else []


async def _eligible(
    db: Connection, selection: Selection, verb: str, states: Sequence[State], done: Sequence[State] = ()
) -> list[int]:
    chosen = await jobs.ids(db, selection._replace(states=tuple(states)))
    if not chosen and not (done and await jobs.find(db, selection._replace(states=tuple(done)), limit=1)):
        found = "".join(
            f"job {job.id} is {job.state.value}, and " for job in await jobs.find(db, selection, limit=1)
        )
        allowed = " or ".join(state.value for state in states)
        raise ConflictError(f"nothing to {verb}: {found}`{verb}` takes only jobs that are {allowed}.")
    return chosen


async def edit(
    machine: Machine, caller: Caller, selection: Selection, given: Options, unset: Sequence[str]
) -> list[int]:
    options: dict[str, Any] = dict(given)
    requested = vars(Request()).keys() & {name for name, option in OPTIONS.items() if option.editable}
    if wrong := {*unset} - requested:
        raise InputError(
            f"unset: {min(wrong)!r} cannot be unset. Choose from {', '.join(sorted(requested))}."
        )
    changed = options.keys() | unset
    if not changed:
        raise InputError("nothing to change. Give an option of `add`, such as --priority 5.")
    feasible = await Feasibility.of(machine, wants_gpus=bool(options.get("gpus")))
    columns: dict[str, object] = {name: options[name] for name in ("name", "priority") if name in options}
    if "priority" in options:
        columns["overrides"] = caller.admin
    if "cwd" in options:
        columns["cwd"] = feasible.folder(options["cwd"])
    if "begin" in options:
        columns["not_before"] = options["begin"] or None
    if options.keys() & {"cwd", "env"}:
        columns["identity"] = None  # it is no longer the job that --skip-done would match
    if changed & {"gpu_mem", "per_gpu"}:
        columns |= {"reruns": 0, "room": None}
    of_batch = {name for name in changed if OPTIONS[name].scope is Scope.BATCH}

    def revised(old: Request, uid: int) -> Request:
        return feasible.request(
            overlay({k: v for k, v in old.to_options().items() if k not in unset}, options), uid
        )

    async with machine.db.transaction() as db:
        await recall(machine, db, selection)
        chosen = await _eligible(db, selection, "edit", list(State) if of_batch == changed else _EDITABLE)
        owners = set((await jobs.owners(db, chosen)).values())
        if options.keys() & {"cwd", "env"} and owners - {caller.uid}:
            raise ForbiddenError(
                "--cwd and --env decide what runs as a job's owner, so only they can change them."
            )
        if changed & requested - {"time", "retries"} and (member := await jobs.first_in_a_gang(db, chosen)):
            raise ConflictError(
                f"job {member} gets its room together with services, so what it asks of the machine cannot "
                "change. Cancel the batch, and add the file again."
            )
        if changed & requested:
            await jobs.change_requests(db, chosen, revised)
        if columns:
            await jobs.update(db, chosen, **columns)
        if "env" in options:
            await jobs.add_environment(db, chosen, options["env"])
        for tally in await tallies.by_batch(db, selection) if of_batch else ():
            if "max_workers" in options:
                await recall(machine, db, Selection(batch=tally.batch))
                await batches.set_max_workers(db, tally.batch, options["max_workers"])
            if options.get("keep_going"):
                await batches.keep_going(db, tally.batch)
        for uid in owners:
            await feasible.check_lanes(db, uid)
    machine.announce()
    return chosen


async def set_paused(machine: Machine, names: Sequence[str], paused: bool) -> None:
    """With no names: pauses the whole queue, or lifts every pause."""
    cards = machine.monitor.cards
    targets = set(find_gpus(names, cards)) or {gpus.EVERYTHING}
    async with machine.db.transaction() as db:
        pauses = await gpus.pauses(db)
        if paused:
            pauses |= targets
        elif not names:
            pauses = frozenset()
        else:
            if gpus.EVERYTHING in pauses:
                pauses = frozenset(card.gpu.uuid for card in cards)
            pauses -= targets
        await gpus.set_pauses(db, pauses)
    machine.pauses = pauses
    machine.announce()
