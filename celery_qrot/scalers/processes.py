"""The default: resize each worker's own pool with Celery's `autoscale` command."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..brokers.control import Control
from ..worker.report import Report
from .capacity import Capacity

FORK_SECONDS = 0.1


def capacity(workers: Sequence[Report]) -> Capacity:
    return Capacity(
        workers=workers,
        current=sum(worker.size for worker in workers),
        paid=sum(max(worker.size, worker.live) for worker in workers),
        floor=sum(worker.floor for worker in workers),
        ceiling=sum(worker.ceiling for worker in workers),
        startup=max([FORK_SECONDS, *(worker.startup for worker in workers)]),
    )


def resize(
    control: Control, workers: Sequence[Report], sizes: Mapping[str, int], lease: float, owner: str
) -> None:
    """Sizes are absolute, so a command that arrives late or twice does no harm. They are sent at
    every tick, because a worker that hears nothing for `lease` seconds returns to its own range."""
    by_size = defaultdict(list)
    for worker in workers:
        if not worker.fixed_because:
            by_size[sizes[worker.name]].append(worker.name)
    for size, names in by_size.items():
        control.tell("autoscale", {"max": size, "min": size, "lease": lease, "owner": owner}, names)
