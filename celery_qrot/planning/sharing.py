"""Dividing a pool's size among its workers."""

from collections.abc import Mapping, Sequence
from heapq import heapify, heappop, heappush

from .values import Worker


def share(total: int, workers: Sequence[Worker], needs: Mapping[str, int]) -> dict[str, int]:
    """Serve each worker's prefetched jobs first, then keep busy slots, then level the rest."""
    sizes = {worker.name: worker.floor for worker in workers}

    def claim(index: int) -> tuple[int, float, int]:
        worker = workers[index]
        size = sizes[worker.name]
        busy = min(worker.size, len(worker.running))
        for rank, limit in enumerate((needs.get(worker.name, 0), busy)):
            if size < limit:
                return rank, size / limit, index
        return 2, size / worker.ceiling, index

    claims = [claim(i) for i, worker in enumerate(workers) if worker.floor < worker.ceiling]
    heapify(claims)
    for _ in range(min(total, sum(w.ceiling for w in workers)) - sum(sizes.values())):
        index = heappop(claims)[2]
        worker = workers[index]
        sizes[worker.name] += 1
        if sizes[worker.name] < worker.ceiling:
            heappush(claims, claim(index))
    return sizes
