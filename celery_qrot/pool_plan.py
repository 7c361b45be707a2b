"""One pool's way from a snapshot to a limited proposal: values in, values out."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from . import config
from .durations.estimates import DurationEstimates
from .observing import attendance
from .observing.attendance import Absence
from .observing.capacity import Capacity
from .observing.membership import PoolMembers
from .observing.observation import Asides, observe
from .observing.snapshot import Snapshot
from .planning import planner, saturation
from .planning.durations import Point
from .planning.limits import Bound, Constraints, limit
from .planning.planner import Plan
from .planning.rules import Rule
from .planning.saturation import Pressure, Saturation
from .planning.values import Observation, PoolLimits, Proposal
from .state import PoolState, stale_after

Runs = Mapping[str, Sequence[Point]]


class Controls(NamedTuple):
    """What people have set in the admin."""

    paused: bool = False
    pinned_size: int | None = None
    pinned_floor: int | None = None
    pinned_until: float = 0.0


@dataclass(frozen=True)
class PoolPlan:
    pool: PoolMembers
    state: PoolState  # As it is after planning.
    capacity: Capacity
    absence: Absence
    seen: Observation
    asides: Asides
    limits: PoolLimits
    constraints: Constraints
    plan: Plan
    proposal: Proposal


def finished_runs(pool: PoolMembers, slowdown: float = 1.0) -> tuple[Runs, Runs]:
    """Successes and failures by task, as long as they would take without our own crowding."""
    runs: dict[str, list[Point]] = defaultdict(list)
    failures: dict[str, list[Point]] = defaultdict(list)
    for worker in pool.workers:
        crowding = slowdown * worker.machine.slowdown
        for tally in worker.tallies:
            for found, points in ((runs, tally.runs), (failures, tally.failures)):
                if points:
                    found[tally.task] += [(seconds / crowding, count) for seconds, count in points]
    return runs, failures


def find_saturation(
    snapshot: Snapshot, pool: PoolMembers, capacity: Capacity, state: PoolState
) -> Saturation:
    seconds = snapshot.now - (state.planner.at or snapshot.now)
    if not 0 < seconds < stale_after(state.interval):
        return Saturation()
    runs, _ = finished_runs(pool)
    rate = sum(count for points in runs.values() for _, count in points) / seconds
    in_queues = sum(lane.length for q in pool.queues for lane in snapshot.lanes.get(q, ()))
    waiting = in_queues + sum(h.jobs for w in pool.workers for h in w.held if h.waited >= 0)
    running = sum(len(worker.running) for worker in pool.workers)
    deep = max(capacity.current, 0.8 * rate * snapshot.config.tightest_target(pool.queues))
    steered = all(worker.steered_by for worker in pool.workers)
    backlog = waiting > deep and steered and not capacity.caps
    most = _maximum(pool.settings, capacity, 0)
    pressure = Pressure(snapshot.now, seconds, runs, running, capacity.current, most, backlog)
    # A blind cut would stop replicas that are slow to come back.
    past = replace(state.saturation, next_blind_cut=snapshot.now + 1) if capacity.pooled else None
    return saturation.update(past or state.saturation, pressure)


def plan_pool(
    snapshot: Snapshot,
    pool: PoolMembers,
    capacity: Capacity,
    state: PoolState,
    controls: Controls,
    estimates: DurationEstimates,
    interval: float,
) -> PoolPlan:
    now, settings = snapshot.now, pool.settings
    absence, attending = attendance.take(
        state.attendance,
        pool,
        snapshot.survey,
        snapshot.answered,
        state.fleet.leaving,
        now,
        stale_after(interval),
    )
    seen, asides, backlog = observe(snapshot, pool, capacity, state.backlog, estimates.estimate)
    most = _maximum(settings, capacity, absence.slots)
    least = math.ceil(max(settings.min_concurrency, capacity.floor) / capacity.step) * capacity.step
    target = min(map(snapshot.longest_wait, backlog.queues), default=snapshot.config.target_wait)
    limits = PoolLimits(
        target,
        min(least, most),
        most,
        interval,
        capacity.startup,
        capacity.step,
        not capacity.pooled,
    )
    plan, memory = planner.plan(limits, seen, state.planner, snapshot.calendar)

    paused_size = _paused_size(state, controls, capacity)
    missing = absence.why or capacity.missing
    constraints = Constraints(
        current=capacity.current,
        missing=missing,
        caps=(*capacity.caps, *_knee(state.saturation)),
        floor=_floor(settings, controls, snapshot.calendar.zone, now),
        exact=_exact(pool, capacity, controls, paused_size, missing, now),
    )
    has_work = plan.backlog.queued or asides.stranded or asides.abandoned
    state = replace(
        state,
        active_at=now if pool.workers or has_work or controls.paused else state.active_at,
        paused_size=paused_size,
        attendance=attending,
        backlog=backlog,
        planner=memory,
    )
    proposal = limit(plan.proposal, limits, constraints)
    return PoolPlan(
        pool, state, capacity, absence, seen, asides, limits, constraints, plan, proposal
    )


def longest_task(snapshot: Snapshot, planned: PoolPlan, estimates: DurationEstimates) -> float:
    """The longest that the pool's tasks are known to take. Endless if one is unknown."""
    if not planned.pool.settings.shutdown_grace:
        return math.inf
    memories = planned.state.backlog.queues.items()
    mixes = ({**m.mix, **m.burst_mix} or snapshot.likely_mix(queue) for queue, m in memories)
    tasks = {*planned.seen.estimates, *(task for mix in mixes for task in mix)}
    known = map(estimates.estimate, tasks)
    return max(
        (math.inf if e.source == "default" else e.points[-1][0] for e in known), default=math.inf
    )


def _maximum(settings: config.Pool, capacity: Capacity, with_silent_workers: int) -> int:
    if capacity.pooled or not settings.max_concurrency:
        return capacity.ceiling
    return max(
        capacity.floor, min(capacity.ceiling, settings.max_concurrency - with_silent_workers)
    )


def _knee(state: Saturation) -> tuple[Bound, ...]:
    why = "more slots only make each task slower; something that the tasks call is full"
    if state.on_trial and not state.cap_before_trial:
        why = "testing whether fewer slots get as much done"
    return (Bound(state.cap, Rule.SATURATED, why),) if state.cap else ()


def _paused_size(state: PoolState, controls: Controls, capacity: Capacity) -> int | None:
    """What its page showed, or has since grown to. It outlasts restarts of workers and beat."""
    if not controls.paused:
        return None
    if state.paused_size is not None:
        return state.paused_size
    return capacity.paid if capacity.pooled else max(state.history.size, capacity.size) or None


def _exact(
    pool: PoolMembers,
    capacity: Capacity,
    controls: Controls,
    paused_size: int | None,
    missing: str,
    now: float,
) -> Bound | None:
    if not (pool.workers or capacity.pooled):
        return Bound(0, Rule.MISSING, missing)
    if paused_size is not None:
        return Bound(paused_size, Rule.PAUSED, "the pool is paused")
    if controls.pinned_until > now and controls.pinned_size is not None:
        return Bound(controls.pinned_size, Rule.PINNED, "the size is pinned")
    if capacity.fixed_because:
        return Bound(capacity.current, Rule.FIXED, capacity.fixed_because)
    return None


def _floor(settings: config.Pool, controls: Controls, zone: tzinfo, now: float) -> Bound | None:
    floors = [
        Bound(floor.min_concurrency, Rule.SCHEDULED, "a scheduled floor is in force")
        for floor in settings.floors
        if _in_force(floor, zone, now)
    ]
    if controls.pinned_until > now and controls.pinned_floor is not None:
        floors.append(Bound(controls.pinned_floor, Rule.FLOOR, "a floor is pinned"))
    return max(floors, default=None)


def _in_force(floor: config.Floor, zone: tzinfo, now: float) -> bool:
    """Whether its crontab, in Celery's time zone, has fired within its duration."""
    schedule = copy(floor.cron)
    schedule.tz, schedule.nowfun = zone, lambda: datetime.fromtimestamp(now, zone)
    since = datetime.fromtimestamp(now - floor.duration, zone)
    return schedule.remaining_estimate(since) <= timedelta(0)
