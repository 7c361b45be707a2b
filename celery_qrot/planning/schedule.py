"""Expecting the surges that follow beat's entries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from .rhythms import ANNOUNCED, LONGEST_SERIES, Expected, expectation
from .surges import Surge

LONGEST_DELAY = 90  # From an entry's run to the surge that it causes.
MOST_ENTRIES = 50


class FanOut(NamedTuple):
    surges: Sequence[Surge]  # Each `at` is the delay after the entry ran.
    misses: int = 0


@dataclass(frozen=True)
class Schedule:
    due: Mapping[str, float] = field(default_factory=dict)  # Entries that are about to run.
    ran: Mapping[str, float] = field(default_factory=dict)  # Not yet followed by a surge.
    fan_outs: Mapping[str, FanOut] = field(default_factory=dict)


def follow(
    state: Schedule, due: Mapping[str, float], surge: Surge | None, now: float, judged_to: float
) -> tuple[Schedule, bool]:
    """Also returns whether an entry that is known to fan out explains the surge.

    Every surge that began before `judged_to` has been passed in by now.
    """
    ran, fan_outs, explained = dict(state.ran), dict(state.fan_outs), False

    def missed(name: str) -> None:
        surges, misses = fan_outs.pop(name, FanOut(()))
        if len(surges) > 1 and misses + 1 < ANNOUNCED:
            fan_outs[name] = FanOut(surges, misses + 1)

    for name, at in state.due.items():
        if at <= now and due.get(name, now + 2) > at + 1:
            if name in ran:
                missed(name)
            ran[name] = at
    for name, at in list(ran.items()):
        if surge and -10 <= surge.at - at <= LONGEST_DELAY:
            earlier = fan_outs.pop(name, FanOut(())).surges[1 - LONGEST_SERIES :]
            same = [each for each in earlier if abs(each.at - (surge.at - at)) < 20]
            fan_outs[name] = FanOut([*same, surge._replace(at=surge.at - at)])
            explained = explained or bool(same)
            del ran[name]
        elif not -3600 < judged_to - at <= LONGEST_DELAY:
            missed(name)
            del ran[name]
    soon = {name: at for name, at in due.items() if at < now + LONGEST_DELAY}
    return Schedule(soon, ran, dict(list(fan_outs.items())[-MOST_ENTRIES:])), explained


def announce(state: Schedule, due: Mapping[str, float], interval: float) -> Iterator[Expected]:
    for name, (surges, _) in state.fan_outs.items():
        delays = [surge.at for surge in surges]
        margin = max(delays) - min(delays) + interval
        for at in filter(None, (state.ran.get(name), due.get(name))) if surges[1:] else ():
            yield expectation(surges, at + fmean(delays), margin, 0, f"after beat runs {name}")
