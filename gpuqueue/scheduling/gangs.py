"""Which jobs of a batch must get their room together: services, their clients, and the jobs in between."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from operator import or_

from gpuqueue.model.errors import InputError, TooLargeError
from gpuqueue.model.needs import Need, Wanted

_MOST_LINKS = 1_000_000
_MOST_GANGS = 1000


@dataclass(frozen=True)
class Gang:
    members: list[range]  # by index; the first is a service
    # Other jobs that members wait for, which must end before the services take room.
    prerequisites: list[range]


def find_gangs(needs: Sequence[tuple[Need, ...]], is_service: Sequence[bool]) -> list[Gang]:
    """Each job's needs are of earlier jobs."""
    if not any(need.on is Wanted.READY for own in set(needs) for need in own):
        return []
    # Neighbours that nothing tells apart, such as a matrix's cases, are one node.
    cuts = {0, len(needs)} | {edge for own in set(needs) for n in own for edge in (n.first, n.last + 1)}
    cuts |= {
        i for i in range(1, len(needs)) if (needs[i], is_service[i]) != (needs[i - 1], is_service[i - 1])
    }
    edges = sorted(cuts)
    nodes = [range(low, high) for low, high in pairwise(edges)]
    spans = [
        [
            (range(bisect_left(edges, n.first), bisect_left(edges, n.last + 1)), n.on)
            for n in needs[node.start]
        ]
        for node in nodes
    ]
    if sum(len(span) for own in spans for span, _ in own) > _MOST_LINKS:
        raise TooLargeError("needs: there are too many different ones for a batch with services. Split it.")
    parents = [{parent for span, _ in own for parent in span} for own in spans]
    groups = [
        {node, *span} for node, own in enumerate(spans) for span, on in own if on is Wanted.READY and span
    ]
    while (closed := _merged([*groups, *_between(_merged(groups), parents)])) != groups:
        groups = closed

    outside = [{parent for node in group for parent in parents[node]} - group for group in groups]
    for group, before in zip(groups, outside, strict=True):
        for node in group:
            parents[node] |= before
    try:
        TopologicalSorter(dict(enumerate(parents))).prepare()
    except CycleError:
        raise InputError(
            "needs: two sets of services each wait for a job that follows the other. Make one job need both."
        ) from None
    return [
        Gang([nodes[node] for node in sorted(group)], [nodes[node] for node in sorted(before)])
        for group, before in zip(groups, outside, strict=True)
    ]


def _merged(groups: Sequence[set[int]]) -> list[set[int]]:
    """Those that overlap, as one."""
    home: dict[int, set[int]] = {}
    for group in groups:
        touched = sorted({id(home[node]): home[node] for node in group if node in home}.values(), key=len)
        union = touched.pop() if touched else set()
        for node in group.union(*touched):
            union.add(node)
            home[node] = union
    merged = sorted({id(group): group for group in home.values()}.values(), key=min)
    if len(merged) > _MOST_GANGS:
        raise TooLargeError(
            f"needs: a batch holds at most {_MOST_GANGS:,} separate sets of services. Split it."
        )
    return merged


def _between(groups: Sequence[set[int]], parents: Sequence[set[int]]) -> list[set[int]]:
    """For each group, the nodes that come both after one of its members and before one. A bit stands for a group."""
    after = [0] * len(parents)
    for bit, group in enumerate(groups):
        for node in group:
            after[node] = 1 << bit
    before = list(after)
    for node, own in enumerate(parents):
        after[node] = reduce(or_, (after[parent] for parent in own), after[node])
    for node in reversed(range(len(parents))):
        for parent in parents[node]:
            before[parent] |= before[node]
    found: list[set[int]] = [set() for _ in groups]
    for node in range(len(parents)):
        bits = after[node] & before[node]
        while bits:
            found[bit := bits.bit_length() - 1].add(node)
            bits ^= 1 << bit
    return found
