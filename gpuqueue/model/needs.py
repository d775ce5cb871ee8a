"""What a job waits for."""

import re
from dataclasses import dataclass
from enum import Enum


class Wanted(str, Enum):
    SUCCESS = "success"
    FAILURE = "failure"  # all of a job's needs of this kind have ended, and at least one has not succeeded
    ANY = "any"
    START = "start"
    READY = "ready"  # they are services, and answer


# The options of `add` that name jobs which are in the queue already.
AFTER = {
    "after": Wanted.SUCCESS,
    "after_failure": Wanted.FAILURE,
    "after_any": Wanted.ANY,
    "after_start": Wanted.START,
}


@dataclass(frozen=True, slots=True)
class Need:
    """Jobs `first` to `last`: in a submission, the indices of earlier entries; once stored, ids."""

    first: int
    last: int
    on: Wanted = Wanted.SUCCESS
    name: str = ""  # by which the dependant knows these services; see `port_variable`


def port_variable(service: str | None, port: str | None = None) -> str:
    """The variable with a job's own port, or with those of a service's replicas, between spaces."""
    name = "_".join(filter(None, ["GPUQUEUE", service, "PORT", port]))
    return re.sub(r"[^A-Z0-9]", "_", name.upper())
