"""Asking for a reservation, and waiting until it is granted."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from gpuqueue.client import wording
from gpuqueue.client.connection import Connection, new_key
from gpuqueue.client.wording import Answer
from gpuqueue.model.errors import InputError, QueueError, UnavailableError

_WITHOUT_A_WORD = 1  # seconds of waiting


def take_turn(daemon: Connection, request: Mapping[str, object], notify: Callable[[str], None]) -> Answer:
    """The reservation, once it has its GPUs. If the wait is interrupted or fails, it leaves the queue."""
    if not daemon.local:
        raise InputError(
            "GPUs are reserved for a process on their own machine. Log in there, and use no --host or GPUQUEUE_URL."
        )
    job, key = None, new_key()

    def ask() -> int:
        return int(daemon.call("POST", "/v1/reservations", body=request, headers=key)["job"]["id"])

    try:
        return _granted(daemon, job := ask(), notify)
    except BaseException as error:
        if job or isinstance(error, KeyboardInterrupt):
            with suppress(QueueError):  # it may have been made, and only asking again tells its id
                daemon.call("POST", f"/v1/jobs/{job or ask()}/cancel")
        raise


def _granted(daemon: Connection, job: int, notify: Callable[[str], None]) -> Answer:
    answer: Answer = daemon.get(f"/v1/reservations/{job}", wait=_WITHOUT_A_WORD)
    if answer["job"]["state"] == "queued":
        why = daemon.get(f"/v1/jobs/{job}/why")
        advice = f". {why['advice'].rstrip('.')}" if why["advice"] else ""
        notify(f"waiting for GPUs, as job {job}: {why['detail']}{advice}")
    while answer["job"]["state"] in ("queued", "held"):
        answer = daemon.get(f"/v1/reservations/{job}", wait=30)
    if answer["env"] is None:
        raise UnavailableError(
            f"the reservation, job {job}, is {wording.state(answer['job'])} before it could be used. Reserve again."
        )
    return answer
