"""Runs the benchmarks on the stand-in for NVML, and prints each figure beside its goal."""

import argparse
import compileall
import signal
import tempfile
from pathlib import Path

import gpuqueue
from tests.benchmarks import clients, overhead, sweeps
from tests.benchmarks.report import hardware, report

BENCHMARKS = {
    "hand-over": overhead.hand_over,
    "add": overhead.long_list,
    "idle": overhead.idle,
    "submit": clients.submit,
    "followers": clients.followers,
    **sweeps.SWEEPS,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"{', '.join(BENCHMARKS)}; default: all")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}. The names are {', '.join(BENCHMARKS)}.")
    compileall.compile_dir(Path(gpuqueue.__file__).parent, quiet=1)  # as installing it does
    print("The GPUs are a stand-in behind NVML: they have memory, and no contention for compute.")
    print(hardware())
    missed = 0
    for name in names:
        with tempfile.TemporaryDirectory(prefix="gpuqueue-bench-") as folder:
            missed += report(f"{name}: {BENCHMARKS[name].__doc__}", BENCHMARKS[name](Path(folder)))
    print(f"\nGoals missed: {missed}.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its daemon and jobs are ended too
    main()
