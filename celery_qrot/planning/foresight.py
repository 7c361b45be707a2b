"""Capacity for work that has not come yet, where starting it afterwards would be too late."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from typing import NamedTuple

from . import reserve, rhythms, schedule
from .reserve import Reserve
from .rhythms import Expected
from .rules import Rule
from .schedule import Schedule
from .surges import Detector, Load, Surge, detect
from .values import Arrivals, Observation, PoolLimits, Proposal

SLOW = 0.7  # A pool that needs less of the target than this to react need not look ahead.
LARGE = 3  # Times the usual size.
FREQUENT_SURGES, FREQUENT_WITHIN = 8, 1800


class Calendar(NamedTuple):
    zone: tzinfo = UTC
    due: Mapping[str, float] = {}  # When each of beat's entries runs next.


@dataclass(frozen=True)
class Foresight:
    detector: Detector = field(default_factory=Detector)
    surges: Sequence[Surge] = ()
    expected: Sequence[Expected] = ()
    schedule: Schedule = field(default_factory=Schedule)
    reserve: Reserve = field(default_factory=Reserve)
    withheld: Sequence[Load] = ()  # From the reserve, until their surge has been judged.


def learn(
    state: Foresight, limits: PoolLimits, seen: Observation, arrived: Arrivals, calendar: Calendar
) -> Foresight:
    if not 0 < arrived.seconds < max(30, 4 * limits.interval):  # A gap's arrivals have no time.
        return state
    # A job counts up to one target when it arrives, and after that while it runs.
    long_jobs = sum(job.age > limits.target for worker in seen.workers for job in worker.running)
    work = arrived.capped_work + long_jobs * arrived.seconds
    load = Load(seen.now, arrived.seconds, arrived.jobs, work)
    detector, surge = detect(state.detector, load, limits)
    judged_to = detector.rising[0].at - limits.interval if detector.rising else seen.now
    entries, explained = schedule.follow(state.schedule, calendar.due, surge, seen.now, judged_to)
    upcoming = [each for each in state.expected if each.at + each.margin + each.lasts > judged_to]
    large = load.slots > LARGE * (state.detector.usual + limits.step)
    awaited = any(_coincide(each, detector.onset or 0, limits.interval) for each in upcoming)
    loads, learned = [*state.withheld, load], state.reserve
    state = replace(state, detector=detector, schedule=entries, expected=upcoming, withheld=())
    if detector.onset and (large or awaited or loads[1:]):
        return replace(state, withheld=loads)
    if surge:
        known = explained or any(_coincide(each, surge.at, limits.interval) for each in upcoming)
        state, foreseen = _after_surge(state, surge, explained, limits, calendar.zone)
        if loads[1:] and foreseen and not (known and surge.brief):
            learned = reserve.restarted(learned, detector.usual, forget=not known)
        if loads[1:] and (foreseen or _too_rare_to_reserve_for(surge, state.surges)):
            loads = [Load(at, seconds, 0.0, detector.usual * seconds) for at, seconds, *_ in loads]
    for each in loads if limits.cannot_react else ():
        learned = reserve.replay(learned, each, limits)
    return replace(state, reserve=learned)


def propose(
    state: Foresight, limits: PoolLimits, seen: Observation, calendar: Calendar
) -> list[Proposal]:
    proposals = [Proposal(0, 0, Rule.IDLE, "")]
    if limits.cannot_react:
        slots = reserve.slots(state.reserve)
        why = "recent arrivals need this many while a replica starts"
        proposals.append(Proposal(slots, slots, Rule.RESERVE, why))
    due = [
        each
        for each in expected(state, limits, calendar)
        if -limits.reaction - each.margin <= seen.now - each.at <= each.margin + each.lasts
    ]
    if due:
        # Each one's slots include the usual load, which is there only once.
        slots = math.ceil(sum(each.slots for each in due) - state.detector.usual * (len(due) - 1))
        largest = max(due, key=lambda each: each.slots)
        why = f"about {float(f'{largest.work:.2g}'):,.0f} s of work comes {largest.when}"
        proposals.append(Proposal(slots, slots, Rule.FORECAST, why))
    return proposals


def expected(state: Foresight, limits: PoolLimits, calendar: Calendar) -> list[Expected]:
    if limits.reaction < SLOW * limits.target:
        return []
    by_beat = list(schedule.announce(state.schedule, calendar.due, limits.interval))
    return _distinct([*by_beat, *state.expected], limits.interval)


def _after_surge(
    state: Foresight, surge: Surge, explained: bool, limits: PoolLimits, zone: tzinfo
) -> tuple[Foresight, bool]:
    met = [each for each in state.expected if _coincide(each, surge.at, limits.interval)]
    upcoming = [each for each in state.expected if each not in met]
    surge = surge._replace(period=min((each.period for each in met), default=0.0))
    # It has come, so its slots are kept for just as long as it takes.
    under_way = [each._replace(at=surge.at, margin=0.0) for each in met[:1]]
    if explained:  # Beat's schedule knows best, and may move it.
        announced = []
        upcoming = [each for each in upcoming if all(each.when != m.when for m in met)]
    else:
        announced = list(rhythms.announce(surge, state.surges, limits.interval, zone))
    upcoming = _distinct([*under_way, *announced, *upcoming], limits.interval)
    surges = state.surges if explained else rhythms.remember(state.surges, surge)
    foreseen = explained or bool(met or announced)
    return replace(state, surges=surges, expected=upcoming[: rhythms.MOST_SURGES]), foreseen


def _too_rare_to_reserve_for(surge: Surge, surges: Sequence[Surge]) -> bool:
    """Standing by for a rare, large burst would cost what a fixed pool does."""
    lately = sum(surge.at - each.at < FREQUENT_WITHIN and not each.period for each in surges)
    return surge.brief and lately < FREQUENT_SURGES


def _distinct(expectations: Sequence[Expected], interval: float) -> list[Expected]:
    """Of those that describe one surge, keep the first."""
    kept: list[Expected] = []
    for each in expectations:
        if not any(_coincide(other, each.at, interval) for other in kept):
            kept.append(each)
    return kept


def _coincide(expectation: Expected, at: float, interval: float) -> bool:
    slack = rhythms.tolerance(expectation.period, interval)
    return abs(expectation.at - at) <= max(slack, expectation.margin)
