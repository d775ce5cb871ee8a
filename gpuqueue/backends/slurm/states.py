"""Slurm's states and reasons, as ours."""

import re
from dataclasses import dataclass, replace

from gpuqueue.model.job import Outcome
from gpuqueue.model.states import Reason
from gpuqueue.runners.diagnosis import diagnose, last_line
from gpuqueue.runners.records import ExitRecord

_HELD = ("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_FED", "EXPEDITING", *_HELD)
# None where the exit status tells. Any state that is in neither list is that of a job under way.
_ENDS: dict[str, tuple[Reason, str] | None] = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": (Reason.CANCELLED, "it was cancelled in Slurm"),
    "REVOKED": (Reason.CANCELLED, "another cluster of the federation took it"),
    "TIMEOUT": (Reason.TIMEOUT, "it reached its time limit"),
    "DEADLINE": (Reason.TIMEOUT, "it could not meet its --deadline"),
    "OUT_OF_MEMORY": (Reason.OOM, "Slurm ended it for want of host memory; raise its --mem"),
    "PREEMPTED": (Reason.PREEMPTED, "Slurm gave its nodes to another job"),
    "NODE_FAIL": (Reason.INTERRUPTED, "its node failed"),
    "BOOT_FAIL": (Reason.LAUNCH, "its node did not boot"),
    "LAUNCH_FAILED": (Reason.LAUNCH, "Slurm could not launch it"),
    "RECONFIG_FAIL": (Reason.LAUNCH, "its node could not be configured"),
}
_REASONS = {
    "Priority": Reason.PRIORITY,
    "Dependency": Reason.DEPENDENCY,
    "BeginTime": Reason.BEGIN,
    "JobArrayTaskLimit": Reason.MAX_WORKERS,
    r"Partition(Config|\w+Limit)|BadConstraints|Invalid|\w+NotAllowed|\w+Max\w*PerJob": Reason.UNSUITABLE,
    "QOS|Assoc|Max|AccountingPolicy": Reason.QUOTA,
    r"\w+Down|PartitionInactive|ReqNodeNotAvail|Nodes required|SystemFailure|Reservation": Reason.UNAVAILABLE,
}
# What slurmstepd writes into a job's output, which outlasts the controller's memory.
_REMARKS = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "oom.kill": "OUT_OF_MEMORY",
    "CANCELLED AT": "CANCELLED",
}


@dataclass(frozen=True)
class Sighting:
    """One job or task, in Slurm's words."""

    state: str
    reason: str = "None"
    status: int | None = None  # negative for a signal

    @property
    def waits(self) -> bool:
        return self.state in _WAITING

    @property
    def is_held(self) -> bool:
        return self.state in _HELD or (self.waits and bool(re.search("(?i)held|JobHold", self.reason)))

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDS


def reason_for(words: str | None) -> Reason:
    return next(
        (ours for theirs, ours in _REASONS.items() if re.match(theirs, words or "")), Reason.RESOURCES
    )


def from_remarks(remarks: str) -> Sighting | None:
    return next((Sighting(state) for words, state in _REMARKS.items() if re.search(words, remarks)), None)


def is_conclusive(record: ExitRecord) -> bool:
    """If not, only Slurm can say why it was ended."""
    return record.stopped != "signal" and (record.status or 0) >= 0


def outcome_of(
    record: ExitRecord | None, seen: Sighting | None, output: bytes, *, on_gpu: bool, now: float
) -> Outcome:
    """Of a run that is over. The exit status is the record's, and the cause is Slurm's, where each is known."""
    if record is None and seen and seen.status is not None and (seen.status or seen.state == "COMPLETED"):
        record = ExitRecord(now, seen.status)
    if record is None:
        detail = (
            "Slurm no longer knows it, and it left no exit status: it was killed outright, or its node died"
        )
        outcome = Outcome(Reason.LOST, now, None, detail, last_line(output))
    else:
        outcome = diagnose(replace(record, stopped=None), output, on_gpu=on_gpu)
        if record.stopped == "missing":
            outcome = replace(outcome, reason=Reason.MISSING, detail=outcome.last_line)
        elif record.stopped and not seen:
            outcome = replace(
                outcome, reason=Reason.INTERRUPTED, detail="Slurm ended it, and no longer says why"
            )
    if seen and seen.waits:
        return replace(outcome, reason=Reason.PREEMPTED, detail="Slurm put it back in its queue")
    if end := seen and _ENDS.get(seen.state):
        return replace(outcome, reason=end[0], detail=end[1], of_host=True)
    return outcome


def without_a_start(seen: Sighting | None, folder: object) -> tuple[Reason, str]:
    """For a task that is over and never claimed its run. Slurm drops a waiting task of an array without a trace."""
    if seen is None:
        return Reason.CANCELLED, "it left Slurm's queue without having started, as after `scancel`"
    return _ENDS[seen.state] or (
        Reason.LAUNCH,
        f"Slurm says {seen.state} ({seen.reason}), and it never reached the queue's folder. "
        f"The nodes must be able to write to {folder}, and to a script's --output",
    )
