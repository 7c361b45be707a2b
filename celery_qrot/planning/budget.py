"""Sharing MAX_TOTAL_CONCURRENCY among pools."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .limits import Bound, at_most
from .rules import Rule
from .values import Proposal


class Claim(NamedTuple):
    proposal: Proposal
    floor: int  # What the pool has however little it is given.
    occupied: int  # What it has, or has been allowed, right now.
    step: int
    time_left: float  # Until one of its tasks is late.


def share_budget(budget: int, elsewhere: int, claims: Mapping[str, Claim]) -> dict[str, Proposal]:
    """`elsewhere` is slots that no claim covers, such as those of silent workers."""
    available = budget - elsewhere
    shares = _shares(available, claims)
    # A slot that one pool gives up may still be finishing a task, so others get it a tick later.
    free = available - sum(claim.occupied for claim in claims.values())
    proposals = {}
    for name in sorted(claims, key=lambda name: claims[name].time_left):
        claim, slots = claims[name], shares[name]
        if slots > claim.occupied:
            growth = min(slots - claim.occupied, max(0, free)) // claim.step * claim.step
            slots, free = max(claim.floor, claim.occupied + growth), free - growth
        why = f"{claim.proposal.why}; all pools together may have {budget}"
        proposals[name] = at_most(claim.proposal, Bound(slots, Rule.BUDGET, why))
    return proposals


def _shares(available: int, claims: Mapping[str, Claim]) -> dict[str, int]:
    shares = {name: claim.floor for name, claim in claims.items()}
    assured = available // (2 * len(claims) or 1)
    rounds: list[Callable[[Claim], int]] = [
        lambda claim: min(claim.proposal.slots, claim.step),  # No pool starves.
        lambda claim: min(claim.proposal.slots, assured),  # Half is shared evenly.
        lambda claim: claim.proposal.needed,
        lambda claim: claim.proposal.slots,
    ]
    left = available - sum(shares.values())
    for wanted in rounds:
        for name in sorted(claims, key=lambda name: claims[name].time_left):
            claim = claims[name]
            more = max(0, min(left, wanted(claim) - shares[name])) // claim.step * claim.step
            shares[name], left = shares[name] + more, left - more
    return shares
