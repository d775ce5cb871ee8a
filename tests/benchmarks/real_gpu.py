"""The sweep's comparison with real PyTorch training runs on one real card, where jobs do contend for compute."""

import argparse
import importlib.util
import os
import shlex
import signal
import tempfile
from itertools import product
from pathlib import Path

from gpuqueue.model.units import MIB, format_size
from tests.benchmarks.comparison import DECLARED, FIRST, SECOND, Comparison
from tests.benchmarks.report import hardware, report
from tests.harness import Queue

SCRIPT = Path(__file__).with_name("real_training.py")
RUNS = list(product(("small", "medium", "large"), ("1e-3", "3e-4"), range(4)))
MARGIN = 1.1


def emptiest_card(folder, source):
    with Queue(folder, source) as queue:
        answer = queue.start().api("GET", "/v1/gpus")
    cards = [gpu for gpu in answer["gpus"] if gpu["state"] == "ok" and gpu["used_ratio"] < 0.5]
    if not cards:
        cause = answer["detail"] or "Every GPU here is unavailable or at least half full."
        raise SystemExit(f"This benchmark needs a real GPU. {cause} `make bench` needs none.")
    return min(cards, key=lambda gpu: gpu["used_ratio"])


def compare(comparison):
    baseline = comparison.one_to_a_card()
    yield from baseline.figures("one to a card")
    if all(baseline.peaks):  # declared as a person would, from what `gpuqueue show` said of a first run
        sizes = [f"{peak * MARGIN / MIB:.0f}M" for peak in baseline.peaks]
        yield from comparison.declared(sizes).figures(DECLARED, baseline)
    else:
        print(f"  {DECLARED}: left out, since not every job's peak could be measured. See `gpuqueue doctor`.")
    for mode, result in zip((FIRST, SECOND), comparison.auto(), strict=True):
        yield from result.figures(mode, baseline)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.real_gpu", description=__doc__)
    parser.add_argument("--steps", type=int, default=500, help="of each training run (default: %(default)s)")
    steps = parser.parse_args().steps
    vendor = os.environ.get("GPUQUEUE_GPUS")
    source = vendor if vendor in ("nvidia", "amd") else "auto"
    commands = [
        f"python {shlex.quote(str(SCRIPT))} --model {model} --lr {rate} --seed {seed} --steps {steps}"
        for model, rate, seed in RUNS
    ]
    with tempfile.TemporaryDirectory(prefix="gpuqueue-bench-") as name:
        card = emptiest_card(Path(name), source)
        if not importlib.util.find_spec("torch"):
            raise SystemExit("This benchmark needs PyTorch. `make bench-gpu` installs it.")
        print(f"GPU {card['index']}: {card['name']}, {format_size(card['memory_total'])}.\n{hardware()}")
        comparison = Comparison(Path(name), source, commands, ["--gpu-pool", card["uuid"]])
        report(f"three networks x 2 learning rates x 4 seeds, of {steps} steps each", compare(comparison))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its daemon and jobs are ended too
    main()
