"""What one pool's work calls for, before any limit."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from . import allowance, arrivals, foresight, pace
from .demand import Demand, Need
from .durations import Estimate
from .foresight import Calendar, Foresight
from .values import Arrivals, Backlog, Observation, PoolLimits, Proposal, Waiting


@dataclass(frozen=True)
class Memory:
    at: float | None = None
    waiting: float = 0.0
    arrivals: Sequence[Arrivals] = ()  # Newest first.
    foresight: Foresight = field(default_factory=Foresight)


@dataclass(frozen=True)
class Plan:
    proposal: Proposal
    backlog: Backlog
    arrived: Arrivals
    estimates: Mapping[str, Estimate]  # Raised for tasks that are outlasting theirs.
    claims: Sequence[Mapping[str, int]]  # What each worker should get first, then next.


def formula(waiting: Sequence[Waiting], estimates: Mapping[str, Estimate]) -> int:
    """The queueing rule of thumb: jobs times mean duration, over the time to finish."""
    return math.ceil(sum(w.jobs * estimates[w.task].mean / w.target for w in waiting) - 1e-6)


def plan(
    limits: PoolLimits, seen: Observation, memory: Memory, calendar: Calendar
) -> tuple[Plan, Memory]:
    estimates = _current_estimates(limits, seen, memory)
    demand = Demand(limits, seen.now, estimates, seen.rate_limits)
    everything = [*(job for worker in seen.workers for job in worker.held), *seen.queued]
    waiting = [job for job in everything if job.ready_at <= seen.now]
    arrived = arrivals.measure(limits, seen, memory.at, memory.waiting, waiting, estimates)
    history = arrivals.remember(limits, memory.arrivals, arrived)
    flow = arrivals.flow(limits, history)
    needs = {w.name: demand.for_held(w) for w in seen.workers if w.floor < w.ceiling}
    need = _need(demand, seen, needs)
    if seen.overtaking and need.slots:
        need = need._replace(slots=need.slots + math.ceil(flow.slots))

    learned = memory.foresight
    claims: list[Mapping[str, int]] = [
        _parts(need, needs, seen),
        {worker.name: min(worker.size, len(worker.running)) for worker in seen.workers},
    ]
    if limits.on_demand:
        proposal = allowance.propose(demand, seen, need, flow)
        claims.append(allowance.ordinary_allowances(demand, seen, flow))
    else:
        learned = foresight.learn(learned, limits, seen, arrived, calendar)
        ahead = foresight.propose(learned, limits, seen, calendar)
        proposal = max(pace.propose(demand, seen, need, flow), *ahead, key=lambda p: p.slots)
    queued = sum(job.jobs for job in waiting)
    backlog = _backlog(demand, seen, waiting, queued)
    return Plan(proposal, backlog, arrived, estimates, claims), Memory(
        seen.now, queued, history, learned
    )


def after_clock_change(memory: Memory) -> Memory:
    return replace(memory, at=None, arrivals=())


def _need(demand: Demand, seen: Observation, needs: Mapping[str, Need]) -> Need:
    """The slots that meet every deadline: the broker's line's, and each worker's own jobs'."""
    commitments = [demand.commitment(worker) for worker in seen.workers]
    line = demand.foreseeable(seen.queued)
    need = demand.for_deadlines(commitments, line, seen.current, seen.starting)
    if not (held := [each for each in needs.values() if each.slots]):
        return need
    slots = sum(min(w.ceiling, max(w.floor, needs.get(w.name, Need()).slots)) for w in seen.workers)
    if slots >= sum(worker.ceiling for worker in seen.workers):
        slots = max(slots, max(held).slots)  # The excess shows that a limit holds work back.
    return max(need, max(held)._replace(slots=slots))


def _parts(need: Need, needs: Mapping[str, Need], seen: Observation) -> dict[str, int]:
    """Each worker's own need, and its part of what the broker's line adds to them all. Without
    that part, slots in short supply would follow whoever had just prefetched the most."""
    rest = max(0, need.slots - sum(own.slots for own in needs.values())) if seen.queued else 0
    ceilings = {worker.name: worker.ceiling for worker in seen.workers}
    total = sum(ceilings.values())
    return {name: own.slots + rest * ceilings[name] // total for name, own in needs.items()}


def _current_estimates(
    limits: PoolLimits, seen: Observation, memory: Memory
) -> dict[str, Estimate]:
    ages = defaultdict(list)
    for worker in seen.workers:
        for task, age in worker.running:
            ages[task].append(age)
    elapsed = limits.interval if memory.at is None else max(seen.now - memory.at, 0.001)
    estimates = dict(seen.estimates)
    for task, running in ages.items():
        finishing_rate = seen.finished.get(task, 0) / elapsed
        estimates[task] = estimates[task].given_running(running, finishing_rate)
    return estimates


def _backlog(
    demand: Demand, seen: Observation, waiting: Sequence[Waiting], queued: float
) -> Backlog:
    times_left = (job.ready_at + job.target - seen.now for job in waiting)
    return Backlog(
        queued=round(queued),
        running=sum(len(worker.running) for worker in seen.workers),
        seconds=sum(job.jobs * demand.estimates[job.task].mean for job in waiting),
        oldest_wait=max((seen.now - job.ready_at for job in waiting), default=0.0),
        time_left=min((left for left in times_left if left > 0), default=demand.limits.target),
        formula=formula(waiting, seen.estimates),
    )
