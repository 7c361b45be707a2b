"""Dividing a pool's slots among its workers."""

from collections.abc import Mapping, Sequence
from heapq import heapify, heappop, heappush


def share(
    total: int,
    least: Mapping[str, int],
    most: Mapping[str, int],
    claims: Sequence[Mapping[str, int]] = (),
) -> dict[str, int]:
    """Meet each of the `claims` in turn, evenly among the workers, and then level the rest."""
    if total >= sum(most.values()):
        return dict(most)
    sizes = dict(least)

    def priority(name: str) -> tuple[int, float, str]:
        for rank, claim in enumerate(claims):
            if sizes[name] < claim.get(name, 0):
                return rank, sizes[name] / claim[name], name
        return len(claims), sizes[name] / most[name], name

    line = [priority(name) for name in sizes if sizes[name] < most[name]]
    heapify(line)
    for _ in range(total - sum(sizes.values())):
        name = heappop(line)[2]
        sizes[name] += 1
        if sizes[name] < most[name]:
            heappush(line, priority(name))
    return sizes
