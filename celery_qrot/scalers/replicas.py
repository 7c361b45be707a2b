"""Turning slots into a platform's replicas."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from statistics import fmean, median_low

from kombu.utils.imports import symbol_by_name

from .. import config
from ..background import Background
from ..observing.capacity import Capacity
from ..observing.membership import PoolMembers
from ..observing.snapshot import Snapshot
from ..planning.limits import Bound
from ..planning.rules import Rule
from ..text import describe
from ..worker.report import Report
from .base import ReplicaScaler
from .interface import Applied, FleetMemory, Order, autoscale_commands, grant
from .removal import Removal

LEAVING_SECONDS = 300  # A removed replica that is still up after this was not removed.
LONGEST_STARTUP = 900
SQS_BATCH = 10


class Replicas:
    """Platform calls run on their own thread, so that other pools go on if one hangs."""

    def __init__(
        self, build: Callable[[], ReplicaScaler], calls: Background, secrets: Sequence[str] = ()
    ) -> None:
        self._build, self._calls, self._secrets = build, calls, secrets

    @classmethod
    def from_settings(cls, settings: config.Scaler) -> Replicas:
        def build() -> ReplicaScaler:
            return symbol_by_name(settings.backend)(**settings.options)

        return cls(build, Background("scaler"), settings.secrets)

    @cached_property
    def _platform(self) -> ReplicaScaler:
        return self._build()

    def count(self) -> Future[int | None]:
        # A wrong type must fail here, where it stops only its own pool.
        return self._calls.start(lambda: None if (n := self._platform.count()) is None else int(n))

    def capacity(
        self, snapshot: Snapshot, pool: PoolMembers, memory: FleetMemory, count: int | None
    ) -> tuple[Capacity, FleetMemory]:
        memory = _updated(snapshot, pool, memory, count)
        replicas, settings, count = by_replica(pool, memory), pool.settings, memory.count or 0
        reported = memory.concurrency if replicas else 0
        known = reported or settings.replica_concurrency or memory.concurrency
        step = known or 1
        draining = sum(any(w.draining for w in each) for each in replicas.values())
        most = max(1, (settings.max_concurrency or 0) // step) if known else max(1, count)
        # With no replica left, a task held for its ETA would go back to an unwatched broker.
        lanes = [lane for queue in pool.queues for lane in snapshot.lanes.get(queue, ())]
        holds_tasks = any(w.held for w in pool.workers) or any(each.in_flight for each in lanes)
        current = max(0, count - draining) * step
        capacity = Capacity(
            workers=[w for each in replicas.values() for w in each if not w.draining],
            current=current,
            size=current,
            paid=count * step,
            occupied=max(count * step, sum(worker.ceiling for worker in pool.workers)),
            floor=step if holds_tasks else 0,
            ceiling=most * step,
            startup=memory.startup,
            step=step,
            pooled=True,
            stretch=memory.stretch,
            starting=[max(at + memory.startup, snapshot.now + 1) for at in memory.asked_at] * step,
            caps=_one_group_at_a_time(snapshot, pool, step),
            missing="" if known else "no worker has reported its size; set REPLICA_CONCURRENCY",
        )
        return capacity, memory

    def apply(self, order: Order) -> Future[Applied]:
        return self._calls.start(lambda: self._apply(order))

    def explain(self, error: Exception) -> str:
        return f"the scaler failed ({describe(error, self._secrets)})"

    def _apply(self, order: Order) -> Applied:
        count = math.ceil(order.proposal.slots / order.capacity.step)
        if not order.may_shrink:
            count = max(count, order.memory.count or 0)
        applied = Removal(self._platform, order, by_replica(order.pool, order.memory)).move(count)
        # The replica is paid for anyway, so its workers may use all of it.
        workers = (worker for worker in order.pool.workers if worker.protocol > 1)
        grants = {w.name: grant(order, w, w.floor, w.ceiling, w.ceiling) for w in workers}
        commands = [*applied.commands, *autoscale_commands(order, grants)]
        return applied._replace(commands=commands, grants=grants)


def by_replica(pool: PoolMembers, memory: FleetMemory) -> dict[str, list[Report]]:
    replicas = defaultdict(list)
    for worker in pool.workers:
        if worker.boot not in memory.leaving:
            replicas[worker.replica].append(worker)
    return dict(replicas)


def _updated(
    snapshot: Snapshot, pool: PoolMembers, memory: FleetMemory, count: int | None
) -> FleetMemory:
    now = snapshot.now
    leaving = {b: at for b, at in memory.leaving.items() if 0 <= now - at < LEAVING_SECONDS}
    memory = replace(memory, leaving=leaving)
    if count is not None and len(by_replica(pool, memory)) > count and not memory.stop_pending:
        # A call that timed out may have removed them all the same.
        drained = {worker.boot: now for worker in pool.workers if worker.drained}
        memory = replace(memory, leaving={**drained, **leaving})
    replicas = by_replica(pool, memory)
    count = next(n for n in (count, memory.count, len(replicas)) if n is not None)
    if replicas:
        sizes = (sum(worker.ceiling for worker in each) for each in replicas.values())
        stretch = _stretch(pool.workers, memory.stretch)
        memory = replace(memory, concurrency=max(1, median_low(sizes)), stretch=stretch)
    if not snapshot.survey.possible or snapshot.survey.error:
        starting = [at for at in memory.asked_at if now - at < memory.startup]
        return replace(memory, count=count, asked_at=starting[:count])
    uptimes = sorted(min(worker.uptime for worker in each) for each in replicas.values())
    return _track_starts(replace(memory, count=count), max(0, count - len(replicas)), uptimes, now)


def _stretch(workers: Sequence[Report], before: float) -> float:
    """A full machine's slots are worth less than their number, so it takes more replicas."""
    full = [w for w in workers if w.machine.held_back_by or len(w.running) >= w.ceiling]
    stretches = [
        w.machine.slowdown
        * w.ceiling
        / (w.machine.bearable if w.machine.held_back_by else w.ceiling)
        for w in full
    ]
    return (before + fmean(stretches)) / 2 if stretches else before


def _track_starts(
    memory: FleetMemory, unseen: int, uptimes: list[float], now: float
) -> FleetMemory:
    asked, startup, seen = list(memory.asked_at), memory.startup, memory.startups_seen
    while len(asked) > unseen:
        if uptimes and (took := now - uptimes[0] - asked[0]) > 0:
            del uptimes[0], asked[0]
            seen += 1
            startup += (min(took, LONGEST_STARTUP) - startup) / min(4, seen)
        else:  # It was cancelled, or an old replica has only answered again.
            asked.pop()
    asked += [now] * (unseen - len(asked))
    return replace(memory, asked_at=asked, startup=startup, startups_seen=seen)


def _one_group_at_a_time(snapshot: Snapshot, pool: PoolMembers, step: int) -> tuple[Bound, ...]:
    """An SQS FIFO queue hands out one batch of each group, so grow only as that number does."""
    lanes = [lane for q in pool.queues for lane in snapshot.lanes.get(q, ()) if lane.length]
    if not (snapshot.survey.sees_running and lanes and all(lane.serial for lane in lanes)):
        return ()
    groups = sum(max(1, math.ceil(lane.in_flight / min(step, SQS_BATCH))) for lane in lanes)
    why = "a FIFO queue serves each MessageGroupId in turn, so more replicas would not help"
    return (Bound(2 * groups * step, Rule.SERIAL, why),)
