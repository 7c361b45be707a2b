"""Telling a sudden rise in arriving work from the usual load."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .values import PoolLimits

USUAL_OVER = 200  # Seconds.
DRAINED_WITHIN = 0.85  # Of the target.


class Load(NamedTuple):
    """What one tick saw arrive."""

    at: float
    seconds: float
    jobs: float
    work: float

    @property
    def slots(self) -> float:
        return self.work / self.seconds


class Surge(NamedTuple):
    at: float
    slots: float  # Enough to start it on time.
    work: float
    lasts: float  # Until those slots have done their part.
    brief: bool  # Over before a new replica could be ready.
    period: float = 0.0  # Of the rhythm that foresaw it.


@dataclass(frozen=True)
class Detector:
    usual: float = 0.0  # Slots.
    watched: float = 0.0  # Seconds.
    excess: float = 0.0  # Work that the usual load's slots would not have got to yet.
    rising: Sequence[Load] = ()  # Since the excess began.
    onset: float | None = None


def detect(state: Detector, load: Load, limits: PoolLimits) -> tuple[Detector, Surge | None]:
    """Also returns a surge, once enough of it has been seen to measure it."""
    served = 1.25 * state.usual + limits.step / 4
    excess = max(0.0, state.excess + load.work - served * load.seconds)
    rising, onset = [*state.rising, load], state.onset
    noticeable = limits.target * max(limits.step, 2 * math.sqrt(state.usual) + state.usual / 4)
    if onset is None and excess > noticeable:
        steepest = max(each.slots for each in rising) - state.usual
        first = next(each for each in rising if each.slots - state.usual >= steepest / 3)
        onset = first.at - first.seconds / 2
    if onset is None:
        if excess and load.at - rising[0].at < limits.reaction:
            return replace(state, excess=excess, rising=rising), None
        return _settled(state, rising), None

    part = [each for each in rising if each.at > onset]
    mean = sum(each.work for each in part) / sum(each.seconds for each in part)
    lull = [each for each in part if each.at > load.at - max(15, 2.5 * limits.interval)]
    brief = max(each.slots for each in lull) < max(served, mean / 3)
    if not brief and load.at - onset < limits.reaction:
        return replace(state, excess=excess, rising=rising, onset=onset), None
    surge = _measure(part, onset, brief, state.usual, limits)
    return Detector(state.usual if brief else mean, state.watched), surge


def _settled(state: Detector, loads: Sequence[Load]) -> Detector:
    seconds = sum(load.seconds for load in loads)
    watched = min(USUAL_OVER, state.watched + seconds)
    slots = sum(load.work for load in loads) / seconds
    return Detector(state.usual + (slots - state.usual) * min(1.0, seconds / watched), watched)


def _measure(
    loads: Sequence[Load], onset: float, brief: bool, usual: float, limits: PoolLimits
) -> Surge:
    """The rule of thumb: all that has come so far, over the time until the last of it is due."""
    work = slots = 0.0
    lasts = drain = DRAINED_WITHIN * limits.target
    for load in loads:
        work += load.work
        due = max(0.0, load.at - load.seconds - onset) + drain
        if work / due > slots:
            slots, lasts = work / due, due
    seconds = sum(load.seconds for load in loads)
    if not brief:
        slots, lasts = max(slots, work / seconds), seconds + limits.reaction
    return Surge(onset, slots, max(0.0, work - usual * seconds), lasts, brief)
