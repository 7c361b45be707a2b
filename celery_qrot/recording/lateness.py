"""Why tasks were late: whatever stood in the pool's way for most of their wait."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ..planning.rules import HOLDS_BACK, Rule
from ..state import stale_after
from ..tick import Outcome
from .status import Status

Causes = Sequence[tuple[float, str]]  # Each holds until its time, from the one before.

MOST_REMEMBERED = 60
NOTHING = ""
AT_THE_MAXIMUM = "at the maximum"


def note(causes: Causes, status: Status, outcome: Outcome) -> Causes:
    causes = [each for each in causes if each[0] < status.at]
    last = causes[-1][0] if causes else status.at - status.interval
    if not causes:
        causes.append((last, NOTHING))
    elif status.at - last > stale_after(status.interval):
        causes.append((status.at - status.interval, "ticks stopped"))
    cause = _obstacle(status, outcome)
    if len(causes) > 1 and causes[-1][1] == cause:
        causes.pop()
    return [*causes[-MOST_REMEMBERED:], (status.at, cause)]


def cause_of(causes: Causes, since: float, rate_limited: bool) -> str:
    seconds: dict[str, float] = defaultdict(float)
    for (start, _), (end, cause) in pairwise(causes):
        if cause and end > since:
            seconds[cause] += end - max(start, since)
    if rate_limited:
        return "rate limit"
    if causes[0][0] - since > sum(seconds.values()) and len(causes) < MOST_REMEMBERED:
        return "before the first tick"
    return max(seconds, key=seconds.__getitem__, default="more work than expected")


def _obstacle(status: Status, outcome: Outcome) -> str:
    plan = outcome.planned
    if not plan or status.error:
        return "scaling failed"
    if not (plan.pool.workers or plan.capacity.pooled):
        return "no worker"
    rule = plan.proposal.rule
    if rule in (Rule.PAUSED, Rule.PINNED):
        return rule.value
    if plan.capacity.starting or (plan.capacity.pooled and status.desired > status.current):
        return "a replica starting"
    if rule in HOLDS_BACK and rule is not Rule.MAXIMUM:
        return HOLDS_BACK[rule]
    if rule is Rule.MAXIMUM or (status.queued and status.running >= plan.limits.maximum):
        return AT_THE_MAXIMUM
    return NOTHING
