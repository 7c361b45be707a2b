"""The default: grant each worker an allowance, with Celery's `autoscale` command."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from ..background import Inline
from ..observing.capacity import Capacity
from ..observing.membership import PoolMembers
from ..observing.snapshot import Snapshot
from ..planning.limits import Bound
from ..planning.rules import Rule
from ..planning.sharing import share
from ..text import describe
from ..worker.report import Report
from .interface import Applied, FleetMemory, Order, autoscale_commands, grant

FORK_SECONDS = 0.1
ADVICE = "more machines would help, more processes would not"


class Processes:
    _calls = Inline("processes")

    def count(self) -> Future[int | None]:
        return self._calls.start(lambda: None)

    def capacity(
        self, snapshot: Snapshot, pool: PoolMembers, memory: FleetMemory, count: int | None
    ) -> tuple[Capacity, FleetMemory]:
        workers = pool.workers
        all_fixed = workers and all(worker.fixed_because for worker in workers)
        capacity = Capacity(
            workers=workers,
            current=sum(worker.allowance for worker in workers),
            size=sum(worker.size for worker in workers),
            paid=sum(max(worker.size, worker.live) for worker in workers),
            occupied=sum(worker.occupied for worker in workers),
            floor=sum(worker.floor for worker in workers),
            ceiling=sum(worker.ceiling for worker in workers),
            startup=max([FORK_SECONDS, *(worker.startup for worker in workers)]),
            caps=_full_machines(workers),
            fixed_because=workers[0].fixed_because if all_fixed else "",
        )
        return capacity, FleetMemory()

    def apply(self, order: Order) -> Future[Applied]:
        return self._calls.start(lambda: _grant(order))

    def explain(self, error: Exception) -> str:
        return f"the allowances could not be shared out ({describe(error)})"


def _grant(order: Order) -> Applied:
    workers, proposal = order.pool.workers, order.proposal
    floors, ceilings = {w.name: w.floor for w in workers}, {w.name: w.ceiling for w in workers}
    usable = {worker.name: _usable(worker) for worker in workers}
    most = usable if proposal.slots <= sum(usable.values()) else ceilings
    allowances = share(proposal.slots, floors, most, order.claims)
    limits = share(proposal.most, allowances, ceilings)
    if order.snapshot.config.max_total_concurrency:
        limits = _as_slots_come_free(workers, limits, proposal.most)
        allowances = {name: min(slots, limits[name]) for name, slots in allowances.items()}
    kept = share(proposal.least, floors, allowances)
    grants = {
        w.name: grant(order, w, kept[w.name], allowances[w.name], limits[w.name]) for w in workers
    }
    return Applied(order.memory, autoscale_commands(order, grants), grants)


def _as_slots_come_free(
    workers: Sequence[Report], limits: Mapping[str, int], most: int
) -> dict[str, int]:
    """A slot that one worker gives up may still be finishing a task."""
    occupied = {worker.name: worker.occupied for worker in workers}
    free, granted = max(0, most - sum(occupied.values())), {}
    for name, slots in limits.items():
        granted[name] = min(slots, occupied[name] + free)
        free -= max(0, granted[name] - occupied[name])
    return granted


def _usable(worker: Report) -> int:
    machine = worker.machine
    return max(worker.floor, machine.bearable) if machine.held_back_by else worker.ceiling


def _full_machines(workers: Sequence[Report]) -> tuple[Bound, ...]:
    if not (full := [worker.machine for worker in workers if worker.machine.held_back_by]):
        return ()
    rule, cores = full[0].held_back_by or Rule.CORES, sum(machine.cores for machine in full)
    if rule is Rule.MEMORY:
        what = f"memory has no room for another process of {full[0].child_bytes / 2**20:,.0f} MB"
    else:
        what = {1: "the one core is", 2: "both cores are"}.get(
            round(cores), f"all {cores:g} cores are"
        )
        what += " full"
    return (Bound(sum(map(_usable, workers)), rule, f"{what}; {ADVICE}"),)
