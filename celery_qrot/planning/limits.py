"""The limits on one pool's proposal, in order. Each names its rule if it holds work back."""

import math
from typing import NamedTuple

from .rules import Rule
from .values import PoolLimits, Proposal


class Bound(NamedTuple):
    slots: int
    rule: Rule
    why: str


class Constraints(NamedTuple):
    current: int
    missing: str = ""  # What could not be seen, as a sentence.
    caps: tuple[Bound, ...] = ()  # Sizes past which growing does not help.
    floor: Bound | None = None  # Scheduled or pinned.
    exact: Bound | None = None  # A pin, a pause, or workers that cannot be resized.


def limit(proposal: Proposal, limits: PoolLimits, constraints: Constraints) -> Proposal:
    proposal = _whole_steps(proposal, limits.step)
    proposal = _not_below_current(proposal, constraints)
    for cap in constraints.caps:
        cap = cap._replace(slots=_round_up(cap.slots, limits.step))
        proposal = at_most(proposal, cap)._replace(most=proposal.most)  # Expiry comes first.
    most = f"{proposal.why}; {limits.maximum} is the most allowed"
    proposal = at_most(proposal, Bound(limits.maximum, Rule.MAXIMUM, most))
    least = f"{proposal.why}; {limits.minimum} is the least allowed"
    proposal = _at_least(proposal, Bound(limits.minimum, Rule.MINIMUM, least))
    if floor := constraints.floor:
        proposal = _at_least(proposal, _within(floor, limits))
    if exact := constraints.exact:
        slots, rule, why = _within(exact, limits)
        proposal = Proposal(slots, slots, rule, why, slots, slots)
    return proposal


def at_most(proposal: Proposal, cap: Bound) -> Proposal:
    slots, needed, rule, why, least, most = proposal
    if needed > cap.slots:
        rule, why = cap.rule, cap.why
    slots, needed, least, most = (min(each, cap.slots) for each in (slots, needed, least, most))
    return Proposal(slots, needed, rule, why, least, most)


def _at_least(proposal: Proposal, floor: Bound) -> Proposal:
    slots, needed, rule, why, least, most = proposal
    # Inside an allowance, only an override is worth naming: the minimum is always there.
    if floor.slots > (slots if floor.rule is Rule.MINIMUM else needed) and rule is not Rule.MISSING:
        rule, why = floor.rule, floor.why
    slots, needed, least, most = (max(each, floor.slots) for each in (slots, needed, least, most))
    return Proposal(slots, needed, rule, why, least, most)


def _whole_steps(proposal: Proposal, step: int) -> Proposal:
    return proposal._replace(
        slots=_round_up(proposal.slots, step), needed=_round_up(proposal.needed, step)
    )


def _not_below_current(proposal: Proposal, constraints: Constraints) -> Proposal:
    """What cannot be seen may be busy, so the pool may grow but not shrink."""
    if not constraints.missing or proposal.needed > constraints.current > 0:
        return proposal
    if proposal.slots > constraints.current and proposal.rule not in (Rule.IDLE, Rule.ORDINARY):
        return proposal
    slots = max(proposal.slots, constraints.current)
    return proposal._replace(slots=slots, rule=Rule.MISSING, why=constraints.missing)


def _within(bound: Bound, limits: PoolLimits) -> Bound:
    slots = _round_up(bound.slots, limits.step)
    return bound._replace(slots=max(limits.minimum, min(limits.maximum, slots)))


def _round_up(slots: int, step: int) -> int:
    return math.ceil(slots / step) * step
