"""Turning slots into replicas, and removing a replica only once it is drained."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from statistics import median_low

from ..conf import Pool
from ..worker.report import Report
from .base import CannotShrink, ReplicaScaler
from .capacity import Capacity

LEAVING_SECONDS = 300  # A removed replica that is still up after this was not removed.
QUIET_SECONDS = 60  # SQS's counts may lag this long.


@dataclass
class FleetMemory:
    count: int | None = None
    concurrency: int = 0
    startup: float = 30.0
    startups_seen: int = 0
    asked_at: list[float] = field(default_factory=list)  # For each replica that is starting.
    leaving: dict[str, float] = field(default_factory=dict)  # By boot id.
    idle_since: float | None = None


@dataclass(frozen=True)
class Change:
    count: int
    draining: Sequence[str] = ()
    removed: Sequence[str] = ()
    held_because: str = ""


class Fleet:
    """One tick's view of a pool's replicas. `workers` is None where they cannot be asked."""

    def __init__(
        self,
        pool: Pool,
        memory: FleetMemory,
        count: int | None,
        workers: Sequence[Report] | None,
        now: float,
    ) -> None:
        self._pool, self._memory, self._now = pool, memory, now
        self._workers, self._blind = workers or [], workers is None
        memory.leaving = {b: at for b, at in memory.leaving.items() if now - at < LEAVING_SECONDS}
        if count is not None and len(self._by_replica()) > count:
            # A call that timed out may have removed them all the same.
            memory.leaving |= {
                w.boot: now for w in self._workers if w.drained and w.boot not in memory.leaving
            }
        self._replicas = self._by_replica()
        known = (n for n in (count, memory.count, len(self._replicas)) if n is not None)
        self.count = memory.count = next(known)
        if self._replicas:
            sizes = (sum(w.ceiling for w in each) for each in self._replicas.values())
            memory.concurrency = max(1, median_low(sizes))
        self._track_starts()

    def capacity(self) -> Capacity:
        pool, memory = self._pool, self._memory
        known = (
            (self._replicas and memory.concurrency)
            or pool.replica_concurrency
            or memory.concurrency
        )
        step = known or 1
        draining = sum(any(w.draining for w in each) for each in self._replicas.values())
        most = max(1, (pool.max_concurrency or 0) // step) if known else max(1, self.count)
        return Capacity(
            workers=[w for each in self._replicas.values() for w in each if not w.draining],
            current=max(0, self.count - draining) * step,
            paid=self.count * step,
            # With no replica left, a task held for its ETA would go back to an unwatched broker.
            floor=step if any(worker.held for worker in self._workers) else 0,
            ceiling=most * step,
            startup=memory.startup,
            step=step,
            starting=[max(at + memory.startup, self._now + 1) for at in memory.asked_at] * step,
            missing="" if known else "no worker has reported its size; set REPLICA_CONCURRENCY",
        )

    def note_activity(self, busy: bool) -> None:
        self._memory.idle_since = None if busy else self._memory.idle_since or self._now

    def move(self, scaler: ReplicaScaler, count: int, longest_task: float) -> Change:
        """Calls the platform. Changes no memory, so it may be abandoned at any point."""
        try:
            change = (
                Change(count) if count >= self.count else self._shrink(scaler, count, longest_task)
            )
            if change.count != self.count:
                scaler.scale(change.count, change.removed)
        except CannotShrink as reason:
            return Change(self.count, held_because=str(reason))
        return change

    def settle(self, change: Change) -> tuple[list[str], list[str]]:
        """Remember a change. Returns the workers that must be draining, and those to resume."""
        memory = self._memory
        memory.asked_at += [self._now] * (change.count - self.count)
        memory.count = change.count
        for name in change.removed:
            memory.leaving |= {worker.boot: self._now for worker in self._replicas[name]}
        drain = [
            w.name
            for w in self._workers
            if w.replica in change.draining or w.boot in memory.leaving
        ]
        return drain, [w.name for w in self._workers if w.draining and w.name not in drain]

    def _shrink(self, scaler: ReplicaScaler, count: int, longest_task: float) -> Change:
        idlest_first = sorted(self._replicas, key=lambda name: _attachment(self._replicas[name]))
        order = None if self._blind else scaler.removal_order(idlest_first)
        if order is None:
            self._check_any_may_go(longest_task)
            return Change(count)
        unseen = self.count - len(order)
        if unseen < 0:
            raise CannotShrink("more replicas answer than the platform was asked for")
        if unseen:
            if scaler.unstarted() < unseen:
                raise CannotShrink(f"{unseen} of the replicas are starting or silent")
            return Change(max(count, len(order)))
        chosen = order[: self.count - count]
        drained = list(takewhile(lambda name: all(w.drained for w in self._replicas[name]), chosen))
        return Change(self.count - len(drained), chosen, drained)

    def _check_any_may_go(self, longest_task: float) -> None:
        idle_since = self._memory.idle_since
        quiet = idle_since is not None and self._now - idle_since >= QUIET_SECONDS
        if not quiet and longest_task >= (self._pool.shutdown_grace or 0):
            raise CannotShrink(
                "any replica might be stopped, so the pool must be seen idle for a minute, "
                "or SHUTDOWN_GRACE must outlast its tasks"
            )

    def _by_replica(self) -> dict[str, list[Report]]:
        replicas = defaultdict(list)
        for worker in self._workers:
            if worker.boot not in self._memory.leaving:
                replicas[worker.replica].append(worker)
        return dict(replicas)

    def _track_starts(self) -> None:
        memory, now = self._memory, self._now
        if self._blind:
            memory.asked_at = [at for at in memory.asked_at if now - at < memory.startup]
            del memory.asked_at[self.count :]
            return
        unseen = max(0, self.count - len(self._replicas))
        uptimes = sorted(min(w.uptime for w in each) for each in self._replicas.values())
        while len(memory.asked_at) > unseen:
            asked_at = memory.asked_at.pop(0)
            # Otherwise the replica was cancelled, or an old one has only answered again.
            if uptimes and (took := now - uptimes.pop(0) - asked_at) > 0:
                memory.startups_seen += 1
                memory.startup += (min(took, 900) - memory.startup) / min(4, memory.startups_seen)
        memory.asked_at += [now] * (unseen - len(memory.asked_at))


def _attachment(workers: Sequence[Report]) -> tuple[bool, bool, bool, float, int]:
    """Drained first, then idle, then already draining, then with the youngest tasks."""
    ages = [task.age for worker in workers for task in worker.running]
    return (
        not all(worker.drained for worker in workers),
        bool(ages),
        not any(worker.draining for worker in workers),
        max(ages, default=0.0),
        sum(held.jobs for worker in workers for held in worker.held),
    )
