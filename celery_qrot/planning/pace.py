"""The size for slots that are paid for whether or not they work.

With `load` the slots that would clear, within one target, both the work in hand and the work
that arrives meanwhile, `load - wait * arriving` slots leave a queue of `wait` targets' worth of
arrivals. A short queue keeps slots busy between ticks. The pool aims at one wait and grows only
past a longer one, so that noise does not move it.
"""

import math
from collections.abc import Mapping, Sequence

from .arrivals import Flow
from .demand import Commitment, Demand, Need, count_by_task, tasks
from .rules import Rule
from .values import Observation, PoolLimits, Proposal

# Shares of the target.
AIMED_WAIT = 1 / 3
TOLERATED_WAIT = 1 / 2
LONG_QUEUE = 2 / 5


def propose(demand: Demand, seen: Observation, need: Need, flow: Flow) -> Proposal:
    limits, current = demand.limits, seen.current
    commitments = [demand.commitment(worker) for worker in seen.workers]
    line = demand.foreseeable(seen.queued)
    counts = count_by_task(line)
    in_hand = sum(counts.values()) + sum(c.jobs for c in commitments)
    load = demand.load(commitments, line) + flow.prompt_slots
    jobs_to_run = math.ceil(in_hand + flow.jobs * limits.reaction)

    def pace(wait: float) -> int:
        return min(jobs_to_run, max(1, round(load - _cushion(limits) * wait * flow.slots)))

    if limits.cannot_react:
        slots = min(jobs_to_run, _to_catch_up(demand, seen, commitments, counts, flow))
        if slots > current:
            why = f"{tasks(in_hand)} in hand are more than {current} slots can catch up with"
            return Proposal(slots, slots, Rule.PACE, why)
        slots = min(current, max(slots, need.slots))
    elif max(need.slots, pace(TOLERATED_WAIT)) > current:
        slots = max(need.slots, pace(AIMED_WAIT))
    else:
        # A slot that is let go takes a start-up to get back, and the queue builds meanwhile.
        slots = max(need.slots, pace(max(0.0, AIMED_WAIT - limits.startup / limits.target)))
        soon = 2 * limits.interval
        sure_of_work = demand.slot_time(commitments, counts, soon) / soon + flow.certain_slots
        if current and (slots > current or sure_of_work >= current):
            return Proposal(current, current, Rule.BUSY, "there is work for this many slots")
    if not in_hand and not flow.slots:
        return Proposal(slots, slots, Rule.IDLE, "nothing is waiting or running")
    if slots == need.slots > 0:
        return Proposal(slots, slots, Rule.DEADLINE, need.sentence)
    why = f"{tasks(in_hand)} in hand, and {flow.slots:.1f} s of work arriving each second"
    return Proposal(slots, slots, Rule.PACE, why)


def _to_catch_up(
    demand: Demand,
    seen: Observation,
    commitments: Sequence[Commitment],
    queued: Mapping[str, float],
    flow: Flow,
) -> int:
    """Where new slots come too late for today's jobs, size them for the queue that they will find.

    That is the work in hand, plus what arrives during the start-up, less what gets done in it.
    """
    limits = demand.limits
    startup, target = limits.startup, limits.target
    in_hand = demand.slot_time(commitments, queued, startup + target)
    # A few busy ticks are believed only once they have left a long queue.
    behind = demand.slot_time((), queued, target) > LONG_QUEUE * target * seen.current
    arriving = flow.slots if behind else min(flow.slots, flow.steady_slots)
    work = in_hand + arriving * startup
    unready = sum(min(startup, at - seen.now) for at in seen.starting)
    left = work - seen.current * startup + unready
    if left < seen.current * target or not (in_hand or left):
        return min(seen.current, math.ceil(work / (startup + TOLERATED_WAIT * target)))
    # While work keeps coming, each second of catching up makes more jobs late, so it is doubled.
    return math.ceil(2 * arriving * behind + left / target)


def _cushion(limits: PoolLimits) -> float:
    """A standing queue is safe only as far as the pool can react well within the target."""
    return min(1.0, max(0.0, 2 * (1 - limits.reaction / limits.target)))
