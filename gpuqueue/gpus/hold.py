"""A job that does nothing but hold memory on each GPU that it is shown, simulated or real.

    hold.py SIZE [--after SECONDS] [--for SECONDS | --until FILE]

With neither --for nor --until it holds until it is killed. It ignores other arguments, so that it can pose
as a training script. It needs only the standard library: `python -I -S path/to/hold.py` starts fastest.
"""

import os
import sys
import time

if not __package__:
    # Run by its path, it reaches its siblings without running the package's own __init__.
    _package = sys.modules.setdefault("gpuqueue", type(sys)("gpuqueue"))
    _package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]

from gpuqueue.gpus.cards import FOLDER_VARIABLE
from gpuqueue.gpus.memory import GpuError, OutOfMemoryError, take_simulated
from gpuqueue.model.errors import InputError
from gpuqueue.model.units import parse_size

__all__ = ["GpuError", "OutOfMemoryError", "take"]

_USAGE = "usage: hold.py SIZE [--after SECONDS] [--for SECONDS | --until FILE], with a SIZE such as 5G"


def take(size_bytes: int) -> None:
    """Set what this process holds on each of its GPUs. Without room it raises, and holds what it held."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        take_simulated(folder, size_bytes)
    else:
        from gpuqueue.gpus.real_memory import take_real  # ctypes is slow to import

        take_real(size_bytes)


def main(arguments: list[str]) -> int:
    try:
        size, after, duration, until = _parse(arguments)
    except ValueError:
        print(_USAGE, file=sys.stderr)
        return 2
    time.sleep(after)
    try:
        take(size)
    except GpuError as error:
        kind = "torch.OutOfMemoryError" if isinstance(error, OutOfMemoryError) else "RuntimeError"
        print(f"{kind}: {error}", file=sys.stderr)
        return 1
    end = time.monotonic() + duration
    while (left := end - time.monotonic()) > 0 and not (until and os.path.exists(until)):
        time.sleep(min(left, 0.01 if until else 3600))
    return 0


def _parse(arguments: list[str]) -> tuple[int, float, float, str]:
    options = {"--after": "0", "--for": "inf", "--until": ""}
    sizes = []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name in options:
            options[name] = value if equals else next(words, "")
            if not options[name]:
                raise ValueError(name)
        elif word[-1:].isalpha():
            try:
                sizes.append(parse_size(word))
            except InputError:
                continue
    after, duration = float(options["--after"]), float(options["--for"])
    if not (sizes and 0 <= after < 1e9 and duration >= 0):
        raise ValueError(arguments)
    return sizes[0], after, duration, options["--until"]


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
