"""The allowance for slots that cost nothing until they are used: only a backlog waits."""

import math
from collections.abc import Mapping, Sequence

from .arrivals import Flow
from .demand import Demand, Need
from .rules import Rule
from .sizing import BURST
from .values import Observation, Proposal, Running, Waiting


def propose(demand: Demand, seen: Observation, need: Need, flow: Flow) -> Proposal:
    limits = demand.limits
    ordinary = sum(ordinary_allowances(demand, seen, flow).values())
    if limits.cannot_react:
        ordinary = limits.maximum
    if need.slots > min(ordinary, limits.maximum):
        return Proposal(need.slots, need.slots, Rule.DEADLINE, need.sentence)
    if seen.queued or flow.jobs or any(w.running or w.held for w in seen.workers):
        return Proposal(ordinary, need.slots, Rule.ORDINARY, "tasks get slots as they come")
    return Proposal(ordinary, 0, Rule.IDLE, "nothing is waiting or running")


def ordinary_allowances(demand: Demand, seen: Observation, flow: Flow) -> Mapping[str, int]:
    """For each worker: its long jobs, its part of the arriving load, room for that load's noise
    (three standard deviations of a Poisson count), and a small burst."""
    part = 1 / max(1, len(seen.workers))
    load = flow.swing_slots * part
    shared = load + 3 * math.sqrt(load) + BURST + _long_jobs(demand, (), seen.queued) * part
    return {
        w.name: min(w.ceiling, max(w.floor, round(shared + _long_jobs(demand, w.running, w.held))))
        for w in seen.workers
    }


def _long_jobs(demand: Demand, running: Sequence[Running], waiting: Sequence[Waiting]) -> float:
    """Jobs that outlast their target each need a slot, so making them wait saves nothing."""
    target, estimates = demand.limits.target, demand.estimates
    under_way = sum(age + estimates[task].remaining(age) > target for task, age in running)
    return under_way + sum(
        job.jobs
        for job in waiting
        if job.ready_at <= demand.now
        and estimates[job.task].mean > job.target
        and job.task not in demand.rate_limits
    )
