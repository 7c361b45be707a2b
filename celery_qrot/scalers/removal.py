"""Changing a platform's count without stopping a replica that has work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from ..worker.report import Report
from .base import CannotShrink, ReplicaScaler
from .interface import Applied, FleetMemory, Order, addressed

QUIET_SECONDS = 60  # SQS's counts may lag this long.
LONGEST_RUN_HALF_LIFE = 7 * 86400
NEIGHBOUR_REMEMBERED_FOR = 600  # A silent one may be a solo worker in the middle of a task.


class Change(NamedTuple):
    replicas: int
    draining: Sequence[str] = ()
    removed: Sequence[str] = ()
    any_may_stop: bool = False
    held_because: str = ""


class Removal:
    """One tick's move. It may be abandoned at any point: memory changes only in its result."""

    def __init__(
        self, platform: ReplicaScaler, order: Order, replicas: Mapping[str, Sequence[Report]]
    ) -> None:
        self._platform, self._order, self._now = platform, order, order.snapshot.now
        self._count = order.memory.count or 0
        self._blind = not order.snapshot.survey.possible
        # Stopping a replica stops all of its workers, also those that serve other pools.
        ours = {worker.boot for worker in order.pool.workers}
        self._replicas = {name: list(workers) for name, workers in replicas.items()}
        neighbours = [
            w for w in order.snapshot.survey.reports if w.replica in replicas and w.boot not in ours
        ]
        for worker in neighbours:
            self._replicas[worker.replica].append(worker)
        self._memory = self._noted(order.memory, neighbours)

    def move(self, count: int) -> Applied:
        try:
            change = self._change(count)
            if change.replicas != self._count:
                self._platform.scale(change.replicas, change.removed)
        except CannotShrink as reason:
            change = Change(self._count, held_because=str(reason))
        return self._settled(change)

    def _change(self, count: int) -> Change:
        running, memory = len(self._replicas), self._memory
        if memory.stop_pending and running > self._count:
            if self._order.idle:
                return Change(self._count, any_may_stop=True)
            return Change(max(count, running))  # Work has come: take the order back.
        if running < count <= (ignored := math.floor(running * (1 + self._platform.tolerance))):
            return Change(min(ignored + 1, self._order.proposal.most // self._order.capacity.step))
        return Change(count) if count >= self._count else self._shrink(count)

    def _shrink(self, count: int) -> Change:
        idlest_first = sorted(self._replicas, key=lambda name: _removal_rank(self._replicas[name]))
        order = None if self._blind else self._platform.removal_order(idlest_first)
        if order is None:
            return self._shrink_any(count)
        unseen = self._count - len(order)
        if unseen < 0:
            raise CannotShrink("more replicas answer than the platform was asked for")
        if unseen:
            if self._platform.unstarted() < unseen:
                raise CannotShrink(f"{unseen} of the replicas are starting or silent")
            return Change(max(count, len(order)))
        chosen = order[: self._count - count]
        drained = self._drained(chosen)
        return Change(self._count - len(drained), chosen, drained)

    def _shrink_any(self, count: int) -> Change:
        """The platform may stop whichever replica it likes."""
        running, (longest_run, _) = len(self._replicas), self._memory.longest_run
        if running > count >= running * (1 - self._platform.tolerance):
            raise CannotShrink(
                f"the platform would ignore a step from {running} to {count} replicas"
            )
        longest = max(self._order.longest_task, longest_run)
        if 2 * longest < (self._order.pool.settings.shutdown_grace or 0):
            return Change(count)
        if self._blind and self._platform.delay:
            raise CannotShrink(
                "any replica might be stopped later: SHUTDOWN_GRACE must outlast tasks"
            )
        idle_since = self._memory.idle_since
        if idle_since is None or self._now - idle_since < QUIET_SECONDS:
            raise CannotShrink(
                "any replica might be stopped, so the pool must be seen idle for a minute, "
                "or SHUTDOWN_GRACE must outlast its tasks"
            )
        if len(self._drained(list(self._replicas))) < running:
            return Change(self._count, list(self._replicas))
        return Change(count, any_may_stop=not self._blind)

    def _drained(self, names: Sequence[str]) -> list[str]:
        for worker in (worker for name in names for worker in self._replicas[name]):
            if worker.cannot_drain:
                raise CannotShrink(worker.cannot_drain)
        for name, (replica, at) in self._memory.neighbours.items():
            if replica in names and at != self._now:
                raise CannotShrink(f"{name}, on replica {replica}, did not answer")
        return list(takewhile(lambda name: all(w.drained for w in self._replicas[name]), names))

    def _noted(self, memory: FleetMemory, neighbours: Sequence[Report]) -> FleetMemory:
        now, order = self._now, self._order
        workers = [worker for each in self._replicas.values() for worker in each]
        lengths = [
            *(task.age for worker in workers for task in worker.running),
            *(s for w in workers for t in w.tallies for s, _ in (*t.runs[-1:], *t.failures[-1:])),
        ]
        # Kept apart from the estimates, which soon forget a rare long run.
        seconds, at = memory.longest_run
        faded = seconds * 0.5 ** (max(0.0, now - at) / LONGEST_RUN_HALF_LIFE)
        known = {
            name: (replica, at)
            for name, (replica, at) in memory.neighbours.items()
            if replica in self._replicas and 0 <= now - at < NEIGHBOUR_REMEMBERED_FOR
        }
        idle = order.idle and not any(worker.running for worker in workers)
        return replace(
            memory,
            longest_run=(max([faded, *lengths]), now),
            neighbours={**known, **{worker.name: (worker.replica, now) for worker in neighbours}},
            idle_since=min(now, memory.idle_since or now) if idle else None,
        )

    def _settled(self, change: Change) -> Applied:
        memory, now = self._memory, self._now
        until = min(memory.all_drained_until, now + self._platform.delay)
        if change.any_may_stop:
            until = now + self._platform.delay
        elif memory.stop_pending and len(self._replicas) <= self._count:
            until = 0.0  # They have gone.
        draining = self._replicas if change.any_may_stop or now < until else change.draining
        leaving = {w.boot: now for name in change.removed for w in self._replicas[name]}
        leaving = {**memory.leaving, **leaving}
        boots = {*leaving, *(w.boot for name in draining for w in self._replicas[name])}
        everyone, ours = self._order.snapshot.survey.reports, set(memory.draining)
        resume = [w for w in everyone if w.draining and w.boot in ours - boots]
        drain = [worker for worker in everyone if worker.boot in boots]
        memory = replace(
            memory,
            count=change.replicas,
            asked_at=[*memory.asked_at, *[now] * (change.replicas - self._count)],
            leaving=leaving,
            draining=[worker.boot for worker in (*drain, *resume)],
            stop_pending=change.any_may_stop,
            all_drained_until=until,
        )
        commands = [
            *addressed("qrot_drain", {"lease": self._order.lease}, drain),
            *addressed("qrot_drain", {"lease": 0}, resume),
        ]
        return Applied(memory, commands, held_because=change.held_because)


def _removal_rank(workers: Sequence[Report]) -> tuple[bool, bool, bool, float, int]:
    """Drained first, then idle, then already draining, then with the youngest tasks."""
    ages = [task.age for worker in workers for task in worker.running]
    return (
        not all(worker.drained for worker in workers),
        bool(ages),
        not any(worker.draining for worker in workers),
        max(ages, default=0.0),
        sum(held.jobs for worker in workers for held in worker.held),
    )
