"""One decision: grow only when waits call for it, shrink only when slots would sit idle."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import arrivals
from .demand import Commitment, Demand, Need, count_by_task
from .durations import Estimate
from .values import Decision, Memory, Observation, Spec, Waiting

# Shares of the target. A short standing queue keeps slots busy between ticks.
AIMED_WAIT = 1 / 4
TOLERATED_WAIT = 1 / 3


class Wish(NamedTuple):
    slots: int
    rule: str
    why: str


def formula(waiting: Sequence[Waiting], estimates: Mapping[str, Estimate]) -> int:
    """The queueing rule of thumb: jobs times mean duration, over the time to finish."""
    return math.ceil(sum(w.jobs * estimates[w.task].mean / w.target for w in waiting) - 1e-6)


def decide(spec: Spec, seen: Observation, memory: Memory) -> tuple[Decision, Memory]:
    estimates = _current_estimates(spec, seen, memory)
    demand = Demand(spec, seen.now, estimates, seen.rate_limits)
    everything = [*(job for worker in seen.workers for job in worker.held), *seen.queued]
    waiting = [job for job in everything if job.ready_at <= seen.now]
    queued = sum(job.jobs for job in waiting)
    arrived = arrivals.measure(spec, seen, memory, waiting, estimates)
    history = arrivals.remember(spec, memory.arrivals, arrived)

    needs = {w.name: demand.for_held(w) for w in seen.workers if w.floor < w.ceiling}
    wish = _wish(demand, seen, needs, arrivals.flow(history))
    bounded = _bound(spec, seen, wish)
    decision = Decision(
        current=seen.current,
        desired=bounded.slots,
        wanted=wish.slots,
        formula=formula(waiting, seen.estimates),
        rule=bounded.rule,
        why=bounded.why,
        queued=round(queued),
        running=sum(len(worker.running) for worker in seen.workers),
        backlog_seconds=sum(job.jobs * seen.estimates[job.task].mean for job in waiting),
        oldest_wait=max((seen.now - job.ready_at for job in waiting), default=0.0),
        arrived=arrived,
        needs={name: need.slots for name, need in needs.items()},
    )
    return decision, Memory(seen.now, queued, history)


def _current_estimates(spec: Spec, seen: Observation, memory: Memory) -> dict[str, Estimate]:
    ages = defaultdict(list)
    for worker in seen.workers:
        for task, age in worker.running:
            ages[task].append(age)
    elapsed = spec.interval if memory.at is None else max(seen.now - memory.at, 0.001)
    estimates = dict(seen.estimates)
    for task, running in ages.items():
        estimates[task] = estimates[task].given_running(
            running, seen.finished.get(task, 0) / elapsed
        )
    return estimates


def _wish(
    demand: Demand, seen: Observation, needs: Mapping[str, Need], flow: arrivals.Flow
) -> Wish:
    spec, have = demand.spec, seen.current + seen.outside
    commitments = [demand.commitment(worker) for worker in seen.workers]
    line = demand.foreseeable(seen.queued)
    counts = count_by_task(line)
    in_hand = sum(counts.values()) + sum(c.jobs for c in commitments)

    urgent = demand.for_deadlines(commitments, line, have, seen.starting)
    if held := [need for need in needs.values() if need.slots]:
        # A worker that needs nothing for its own jobs still keeps its floor.
        slots = seen.outside + sum(
            min(w.ceiling, max(w.floor, needs.get(w.name, Need()).slots)) if w.managed else 0
            for w in seen.workers
        )
        # Other workers cannot help with them, so the excess only shows that a limit is reached.
        if slots >= spec.maximum:
            slots = max(slots, max(held).slots)
        urgent = max(urgent, max(held)._replace(slots=slots))

    load = demand.load(commitments, line) + flow.prompt_slots
    can_run = math.ceil(in_hand + flow.jobs * (spec.interval + spec.startup))

    def pace_for(wait: float) -> int:
        return min(can_run, max(1, _pace(spec, load, flow, wait)))

    grow = urgent.slots > have or pace_for(TOLERATED_WAIT) > have
    # A slot that is let go takes a start-up to get back, and the queue builds meanwhile.
    pace = pace_for(AIMED_WAIT if grow else max(0.0, AIMED_WAIT - spec.startup / spec.target))
    least = max(urgent.slots, pace)
    if (
        not grow
        and have
        and (least > have or _stay_busy(demand, commitments, counts, flow) >= have)
    ):
        return Wish(seen.current, "busy", "every slot has work, and waits are within the target")

    slots = max(0, least - seen.outside)
    if urgent.slots >= pace and urgent.slots:
        return Wish(slots, "deadline", _deadline_sentence(urgent))
    if not in_hand and not flow.slots:
        return Wish(slots, "idle", "nothing is waiting or running")
    running = sum(len(commitment.remaining) for commitment in commitments)
    why = (
        f"{_tasks(running)} running, {in_hand - running:,.0f} waiting, "
        f"and {flow.slots:.1f} s of work arriving each second"
    )
    return Wish(slots, "pace", why)


def _pace(spec: Spec, load: float, flow: arrivals.Flow, wait: float) -> int:
    """Slots that steer the standing queue toward `wait` targets' worth of arrivals."""
    # Where a tick and a start-up use up the target, a queue is no cushion: keep spare slots.
    room = min(1.0, max(0.0, 2 * (1 - (spec.interval + spec.startup) / spec.target)))
    spare = (1 - room) * math.sqrt(flow.slots)
    return math.floor(load - room * wait * flow.slots + spare + 0.5)


def _stay_busy(
    demand: Demand,
    commitments: Sequence[Commitment],
    queued: Mapping[str, float],
    flow: arrivals.Flow,
) -> float:
    """Slots that are sure of work for two more ticks. A busy slot wastes nothing."""
    horizon = 2 * demand.spec.interval
    return demand.slot_time(commitments, queued, horizon) / horizon + flow.certain_slots


def _bound(spec: Spec, seen: Observation, wish: Wish) -> Wish:
    slots = math.ceil(wish.slots / spec.step) * spec.step
    if seen.missing and slots <= seen.current:
        wish = Wish(seen.current, "missing", seen.missing)
    else:
        wish = wish._replace(slots=slots)
    if wish.slots > spec.maximum and wish.rule != "missing":
        return Wish(spec.maximum, "maximum", f"{wish.why}; {spec.maximum} is the most allowed")
    if wish.slots < spec.minimum and wish.rule != "missing":
        return Wish(spec.minimum, "minimum", f"{wish.why}; {spec.minimum} is the least allowed")
    return wish._replace(slots=max(spec.minimum, min(spec.maximum, wish.slots)))


def _deadline_sentence(need: Need) -> str:
    when = f"within {need.seconds_left:.0f} s" if need.seconds_left >= 1 else "now"
    work = f"{need.work:,.0f}" if need.work >= 1 else f"{need.work:.1f}"
    return f"{_tasks(need.jobs)} ({work} s of work) must start {when}"


def _tasks(count: float) -> str:
    return "1 task" if round(count) == 1 else f"{count:,.0f} tasks"
