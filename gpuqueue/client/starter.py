"""Starting the user's daemon in the background."""

import fcntl
import subprocess
import sys
from collections.abc import Callable

from gpuqueue.model.errors import InputError, UnavailableError
from gpuqueue.model.instance import Instance


def start_daemon(instance: Instance, env: dict[str, str], is_up: Callable[[], bool]) -> list[str]:
    """Returns, with its warnings, once it listens or has been killed. Raises what kept it from starting."""
    job = env.get("GPUQUEUE_JOB_ID") or env.get("GPUQUEUE_RESERVATION") or "-"
    if (instance.jobs / job / env.get("GPUQUEUE_ATTEMPT", "1") / "control").exists():
        raise UnavailableError(
            "the daemon is down, and one started from inside a job or its shell would be ended with it, along with "
            "all that it had started. Run `gpuqueue daemon start` outside the queue."
        )
    try:
        instance.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Commands that race take turns here, and all but the first find it up.
        with (instance.home / "start.lock").open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            return [] if is_up() else _spawn(instance, env, is_up)
    except OSError as error:
        raise UnavailableError(
            f"cannot start the daemon in {instance.home}: {error.strerror}. Fix that, or set GPUQUEUE_HOME."
        ) from None


def _spawn(instance: Instance, env: dict[str, str], is_up: Callable[[], bool]) -> list[str]:
    if env.get("GPUQUEUE_HOME"):  # it may be relative
        env = env | {"GPUQUEUE_HOME": str(instance.home)}
    daemon = subprocess.Popen(
        [sys.executable, "-m", "gpuqueue.api.server"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd="/",
        env=env,
        start_new_session=True,
        errors="replace",
    )
    assert daemon.stderr
    with daemon.stderr:
        lines = daemon.stderr.read().splitlines()
    said = [line.removeprefix("gpuqueue: ") for line in lines if line.startswith("gpuqueue: ")]
    status = daemon.wait()  # of its first process, which leaves once the daemon is up
    if status <= 0 or is_up():
        return said
    error = InputError if status == InputError.exit_status and said else UnavailableError
    raise error(said[-1] if said else f"the daemon did not start: {lines[-1] if lines else status}")
