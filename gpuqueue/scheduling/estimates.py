"""How much memory and time a command will need, from the runs of its program."""

from collections.abc import Collection, Iterable
from functools import cached_property

from gpuqueue.model.request import Estimate
from gpuqueue.model.units import MIB
from gpuqueue.model.usage_record import Arguments, UsageRecord
from gpuqueue.scheduling.signatures import is_numeric, is_size

RUNS_KEPT = 10  # of each command; older ones may be of code that has changed since
_MARGIN = 0.10
_PROVISIONAL_MARGIN = 0.25
_LEAST_MARGIN = 256 * MIB
_TIME_MARGIN = 0.10
_VALUES_TO_CONVINCE = 3


def _without(arguments: Arguments, names: Collection[str]) -> Arguments:
    return tuple(pair for pair in arguments if pair[0] not in names)


def _agree(peaks: Collection[int]) -> bool:
    return max(peaks) - min(peaks) <= max(0.05 * max(peaks), 64 * MIB)


class Evidence:
    """The runs of one program, oldest first."""

    def __init__(self, usage_records: Iterable[UsageRecord]) -> None:
        self._runs: dict[Arguments, list[UsageRecord]] = {}
        for record in usage_records:
            self._runs.setdefault(record.arguments, []).append(record)

    def seconds(self, arguments: Arguments) -> float | None:
        times = [run.seconds for run in self._runs.get(arguments, ()) if run.seconds is not None]
        return max(times) * (1 + _TIME_MARGIN) if times else None

    def memory(self, arguments: Arguments) -> Estimate | None:
        runs = [run for run in self._runs.get(arguments, ()) if run.peak]
        if all(run.partial for run in runs):
            runs += self._near(arguments)
        sound = [run for run in runs if not run.partial]
        if not sound:
            return None
        peak = max(run.peak or 0 for run in runs)
        provisional = all(run.running for run in sound)
        margin = max(int(peak * (_PROVISIONAL_MARGIN if provisional else _MARGIN)), _LEAST_MARGIN)
        ignored = {name for run in runs for name, _ in set(run.arguments) ^ set(arguments)}
        jobs = sorted({run.job for run in sorted(runs, key=lambda run: -(run.peak or 0))[:RUNS_KEPT]})
        return Estimate(peak + margin, peak, tuple(jobs), provisional, tuple(sorted(ignored)))

    def _near(self, arguments: Arguments) -> list[UsageRecord]:
        """Runs that differ only in arguments shown not to matter."""
        runs = self._by_what_matters.get(_without(arguments, self._irrelevant), [])
        for name, value in arguments:
            # That batches of 1, 2 and 4 cost the same says nothing about one of 512.
            if name in self._irrelevant and is_size(name) and is_numeric(value):
                tried = (dict(run.arguments).get(name, "") for run in runs)
                if not any(is_numeric(other) and float(other) >= float(value) for other in tried):
                    return []
        return runs

    @cached_property
    def _by_what_matters(self) -> dict[Arguments, list[UsageRecord]]:
        groups: dict[Arguments, list[UsageRecord]] = {}
        for arguments, runs in self._runs.items():
            groups.setdefault(_without(arguments, self._irrelevant), []).extend(r for r in runs if r.peak)
        return groups

    @cached_property
    def _irrelevant(self) -> frozenset[str]:
        """Arguments that took several values, all else being equal, and never changed the peak."""
        peaks = {
            arguments: max(run.peak or 0 for run in runs)
            for arguments, runs in self._runs.items()
            if any(run.peak and not run.partial for run in runs)
        }
        values: dict[str, set[str]] = {}
        for name, value in {pair for arguments in peaks for pair in arguments}:
            values.setdefault(name, set()).add(value)
        # A value of several words may be a whole command line, of which only a harmless part has varied so far.
        suspects = sorted(
            name
            for name, seen in values.items()
            if len(seen) >= _VALUES_TO_CONVINCE and " " not in "".join(seen)
        )
        found: set[str] = set()
        # Twice, because ignoring one argument can bring together the runs that clear another.
        for name in suspects * 2:
            groups: dict[Arguments, list[tuple[str | None, int]]] = {}
            for arguments, peak in peaks.items() if name not in found else ():
                groups.setdefault(_without(arguments, {name, *found}), []).append(
                    (dict(arguments).get(name), peak)
                )
            varied = any(
                len({value for value, _ in group}) >= _VALUES_TO_CONVINCE for group in groups.values()
            )
            if varied and all(_agree([peak for _, peak in group]) for group in groups.values()):
                found.add(name)
        return frozenset(found)
