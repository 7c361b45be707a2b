"""What a tick needs from any way of scaling a pool."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..brokers.control import Command
from ..observing.capacity import Capacity
from ..observing.membership import PoolMembers
from ..observing.snapshot import Snapshot
from ..planning.sizing import Grant
from ..planning.values import Proposal
from ..worker.report import Report


@dataclass(frozen=True)
class FleetMemory:
    """What is remembered of a pool's replicas."""

    count: int | None = None
    concurrency: int = 0
    stretch: float = 1.0
    startup: float = 30.0
    startups_seen: int = 0
    asked_at: Sequence[float] = ()  # For each replica that is starting.
    leaving: Mapping[str, float] = field(default_factory=dict)  # By boot id.
    draining: Sequence[str] = ()  # Boot ids.
    neighbours: Mapping[str, tuple[str, float]] = field(default_factory=dict)  # Replica, and when.
    idle_since: float | None = None
    longest_run: tuple[float, float] = (0.0, 0.0)  # Seconds, and when.
    # While any replica may be stopped at any moment, all stay drained.
    stop_pending: bool = False
    all_drained_until: float = 0.0


class Order(NamedTuple):
    snapshot: Snapshot
    pool: PoolMembers
    capacity: Capacity
    memory: FleetMemory
    proposal: Proposal
    claims: Sequence[Mapping[str, int]]
    owner: str
    lease: float  # How long workers keep to it without another.
    lasting: bool
    may_shrink: bool
    idle: bool
    longest_task: float


class Applied(NamedTuple):
    memory: FleetMemory
    commands: Sequence[Command] = ()
    grants: Mapping[str, Grant] = {}
    held_because: str = ""


class Scaler(Protocol):
    """Calls that may hang return futures, so that all pools' can be under way together."""

    def count(self) -> Future[int | None]: ...

    def capacity(
        self, snapshot: Snapshot, pool: PoolMembers, memory: FleetMemory, count: int | None
    ) -> tuple[Capacity, FleetMemory]: ...

    def apply(self, order: Order) -> Future[Applied]: ...

    def explain(self, error: Exception) -> str: ...


def grant(order: Order, worker: Report, floor: int, allowance: int, limit: int) -> Grant:
    roomy = order.snapshot.with_room
    others = any(w is not worker for q in worker.queues for w in roomy.get(q, ())[:2])
    return Grant(floor, allowance, limit, others, order.lasting)


def autoscale_commands(order: Order, grants: Mapping[str, Grant]) -> list[Command]:
    """Grants are absolute, so one that arrives late or twice does no harm. They are sent at every
    tick, because a worker that hears nothing for `lease` seconds returns to its own range."""
    alike = defaultdict(list)
    for worker in order.pool.workers:
        if worker.name in grants and not worker.fixed_because:
            alike[grants[worker.name], worker.protocol > 1].append(worker)
    commands = []
    for (given, takes_grants), workers in alike.items():
        arguments = {"max": given.allowance, "min": given.allowance}
        if takes_grants:
            extras = ("limit", "others_have_room", "lasting")
            arguments |= {"min": given.floor, **{name: getattr(given, name) for name in extras}}
        lease = {"lease": order.lease, "owner": order.owner}
        commands += addressed("autoscale", {**arguments, **lease}, workers)
    return commands


def addressed(name: str, arguments: Mapping[str, Any], workers: Sequence[Report]) -> list[Command]:
    """Workers that share a node name all get a command, and look for their boot id in it."""
    namesakes = [w for w in workers if w.name != w.node and w.protocol > 1]
    unique = [w.node for w in workers if w.name == w.node]
    boots = {**arguments, "boots": [w.boot for w in namesakes]}
    both = Command(name, arguments, unique), Command(name, boots, {w.node for w in namesakes})
    return [command for command in both if command.nodes]
