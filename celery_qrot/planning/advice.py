"""A maximum and a target, from replaying a pool's recorded arrivals as a fluid."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

ON_TIME = 0.99
ROUND_TARGETS = (1, 2, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 900, 1800, 3600)


class Advice(NamedTuple):
    maximum: int  # The least that keeps the present target.
    target: float  # The shortest that the present maximum keeps.


class Span(NamedTuple):
    seconds: float
    arrived: float
    arrived_work: float  # As estimated then, which may have been a guess.
    size: int
    started: int
    late: int


def advise(history: Sequence[Span], target: float, maximum: int, reaction: float) -> Advice | None:
    if not maximum or not any(each.arrived_work for each in history):
        return None
    spans = [(each.seconds, each.arrived, each.arrived_work) for each in history]
    allowed = max(target - reaction, target / 2)
    enough = range(1, math.ceil(max(work / seconds for seconds, _, work in spans)) + 2)
    least = 1 + bisect_left(enough, True, key=lambda slots: _wait(spans, slots) <= allowed)
    wait = _wait(spans, maximum) + reaction
    kept = next((t for t in ROUND_TARGETS if t >= wait), math.ceil(wait / 3600) * 3600)
    peak = max(each.size for each in history)
    started, late = sum(each.started for each in history), sum(each.late for each in history)
    if started and late <= (1 - ON_TIME) * started and 0 < peak <= maximum:  # Facts come first.
        return Advice(min(least, peak), min(kept, target))
    return Advice(least, kept)


def _wait(spans: Sequence[tuple[float, float, float]], slots: int) -> float:
    """The wait that 99% of jobs stay within."""
    queue, waits, total = 0.0, [], 0.0
    for seconds, jobs, work in spans:
        queue += work - slots * seconds
        total += jobs
        if queue > 0:
            waits.append((queue, jobs))
        else:
            queue = 0.0
    spare = (1 - ON_TIME) * total
    for queue, jobs in sorted(waits, reverse=True):
        if (spare := spare - jobs) < 0:
            return queue / slots
    return 0.0
