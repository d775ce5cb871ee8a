"""The sweep on gpuqueue and on each peer: from the first command that submits it to the last job's last act."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.benchmarks import fake_training, sweeps
from tests.benchmarks.chart import Bar
from tests.benchmarks.contestants import PEERS, Gflow, GflowWithoutTmux, Gpuqueue, TaskSpooler, installed
from tests.benchmarks.report import Figure

AUTO, ALONE, DECLARED = "told nothing, with auto", "told nothing", "sizes declared"
_STAGGER = 1.0  # seconds between those that run together, so that their bursts of work do not coincide


def short_jobs(folder):
    """the sweep of 48 jobs of 2.5 s, on 4 cards of 24 GiB"""
    return _race(folder, fake_training.SECONDS, together=False)


def long_jobs(folder, seconds=60):
    """the sweep of 48 jobs of a minute, on 4 cards of 24 GiB"""
    return _race(folder, seconds, together=True)


def _race(folder, seconds, *, together):
    entries = [
        (Gpuqueue, AUTO),
        *((peer, ALONE) for peer in installed(*PEERS)),
        *((kind, DECLARED) for kind in (Gpuqueue, *installed(Gflow, GflowWithoutTmux, TaskSpooler))),
    ]
    times = {}
    for heat in [entries] if together else [[entry] for entry in entries]:
        for (kind, mode), (took, reruns) in zip(heat, _heat(folder, heat, seconds), strict=True):
            times[kind, mode] = took
            yield Bar(f"{kind.name}, {mode}", took, "{:.1f} s")
            if reruns:
                yield Figure("  reruns", reruns)
    if alone := [took for (_, mode), took in times.items() if mode == ALONE]:
        yield Figure(
            "auto, to the best peer told nothing", times[Gpuqueue, AUTO] / min(alone), "{:.2f}", 0.55
        )
    for peer in installed(Gflow, TaskSpooler):
        best = min(
            took for (kind, mode), took in times.items() if mode == DECLARED and issubclass(kind, peer)
        )
        ratio = times[Gpuqueue, DECLARED] / best
        yield Figure(f"sizes declared, to {peer.name}", ratio, "{:.2f}", 0.3 if peer is Gflow else None)


def _heat(folder, entries, seconds):
    # The contestants end first, so that an interrupt does not wait for their jobs.
    with ThreadPoolExecutor(len(entries)) as pool, ExitStack() as stack:
        ready = [
            stack.enter_context(kind(folder, sweeps.CARDS, TRAINING_SECONDS=str(seconds)))
            for kind, _ in entries
        ]
        runs = []
        for contestant, (_, mode) in zip(ready, entries, strict=True):
            runs.append(pool.submit(_time, contestant, mode, seconds))
            time.sleep(_STAGGER)
        return [run.result() for run in runs]


def _time(contestant, mode, seconds):
    commands, usage = sweeps.grid("--model {}")
    began = time.monotonic()
    if mode == DECLARED:
        contestant.add_sized(commands, [max(sizes) for sizes in usage])
    else:
        (contestant.add_to_learn if mode == AUTO else contestant.add)(commands)
    notes = contestant.await_notes("done", len(commands), job_seconds=seconds)
    return time.monotonic() - began, len(notes) - 2 * len(commands)
