"""Expecting surges that recur by the clock.

A surge that is the third of an evenly spaced series announces the next three. So a rhythm needs
no state of its own, follows drift, and ends by itself after three misses.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from statistics import fmean
from typing import NamedTuple

from .surges import Surge

DAY, WEEK = 86400, 7 * 86400
ANNOUNCED = 3
LONGEST_SERIES = 6
SIZE_MARGIN = 1.1
GRADUAL = 20  # Seconds. A rise that lasts has no sharp beginning.
ROUND_PERIOD = 300  # Crontabs repeat in multiples of this, and chance seldom does.
FEW_STRAYS = 4  # Each surge without a rhythm is another try at a coincidence.
MOST_SURGES = 150


class Expected(NamedTuple):
    at: float
    margin: float  # It may come this much earlier or later.
    slots: float
    work: float
    lasts: float
    period: float
    when: str


def tolerance(period: float, interval: float) -> float:
    """A surge's time is known to a tick. Longer rhythms are people's, and looser."""
    return max(1.5 * interval + 10, min(period, DAY) / 200)


def announce(
    surge: Surge, earlier: Sequence[Surge], interval: float, zone: tzinfo
) -> Iterator[Expected]:
    alike = [each for each in earlier if 0.1 < each.slots / surge.slots < 10]
    yield from _periodic(surge, alike, interval)
    if not 0 < surge.period < DAY:  # Or an hourly rhythm would also be 24 daily ones.
        yield from _by_calendar(surge, alike, interval, zone)


def remember(surges: Sequence[Surge], latest: Surge) -> list[Surge]:
    """When there are too many, those of the quickest rhythm go first: it is soon learned again."""
    kept = [each for each in surges if 0 < latest.at - each.at < 4 * WEEK]
    if len(kept) >= MOST_SURGES:
        older = kept[: -MOST_SURGES // 3]
        kept.remove(min(older, key=lambda each: (round(each.period / 60) or WEEK, each.at)))
    return [*kept, latest]


def expectation(
    series: Sequence[Surge], at: float, margin: float, period: float, when: str
) -> Expected:
    slots, lasts = max(s.slots for s in series), max(s.lasts for s in series)
    work, margin = fmean(s.work for s in series), margin + GRADUAL * (not series[0].brief)
    return Expected(at, margin, slots * SIZE_MARGIN, work, lasts, period, when)


def _periodic(surge: Surge, alike: Sequence[Surge], interval: float) -> Iterator[Expected]:
    for skipped, previous in enumerate(reversed(alike[-12:])):
        series, period = [surge, previous], surge.at - previous.at
        slack = tolerance(period, interval) + GRADUAL * (not surge.brief)
        if not 3 * slack < period < 0.9 * DAY:
            continue
        while len(series) < LONGEST_SERIES and (
            found := _near(alike, series[-1].at - period, slack)
        ):
            series.append(found)
            period = (surge.at - found.at) / (len(series) - 1)
        off_round = abs(period - round(period / ROUND_PERIOD) * ROUND_PERIOD)
        is_round = off_round < min(slack, 20) / 2
        # How likely random surges, as frequent as these, would be to line up so.
        chance = ((skipped + 1) * 2 * slack / period) ** (len(series) - 2) * (
            0.1 if is_round else 1
        )
        strays = sum(not each.period and each not in series for each in alike[-12:])
        if len(series) < 3 or chance > (0.001 if strays > FEW_STRAYS else 0.01 if skipped else 1):
            continue
        if is_round and len(series) < LONGEST_SERIES:
            period = round(period / ROUND_PERIOD) * ROUND_PERIOD
        times = [each.at + number * period for number, each in enumerate(series)]
        margin = max(times) - min(times) + interval
        when = f"every {period / 60:.0f} min" if period >= 115 else f"every {period:.0f} s"
        for number in range(1, (ANNOUNCED if len(series) > 3 else 1) + 1):
            yield expectation(series, fmean(times) + number * period, margin, period, when)
        return


def _by_calendar(
    surge: Surge, alike: Sequence[Surge], interval: float, zone: tzinfo
) -> Iterator[Expected]:
    """Adding days to a local time keeps its hour through daylight saving."""
    local, slack = datetime.fromtimestamp(surge.at, zone), tolerance(DAY, interval)
    for when, weekdays in (
        ("every day", range(7)),
        ("on weekdays", range(5)),
        (f"on {local:%A}s", [local.weekday()]),
    ):
        series, offsets = [surge], [0.0]
        for at in _days(local, weekdays, -1, LONGEST_SERIES - 1):
            if not (found := _near(alike, at, slack)):
                break
            series.append(found)
            offsets.append(found.at - at)
        if len(series) < 3 or local.weekday() not in weekdays:
            continue
        if len(series) < LONGEST_SERIES and _strays_of_a_day(series, alike, slack) > FEW_STRAYS:
            continue
        if when == "every day" and _rests_at_weekends(local, alike, slack):
            continue
        shift, margin = fmean(offsets), max(offsets) - min(offsets) + interval
        name = f"at {local + timedelta(seconds=shift + 30):%H:%M} {when}"
        for at in _days(local, weekdays, 1, ANNOUNCED):
            yield expectation(series, at + shift, margin, DAY, name)
        return


def _strays_of_a_day(series: Sequence[Surge], alike: Sequence[Surge], slack: float) -> int:
    """Surges of the last day that did not also come on the series' day before."""
    latest, gap = series[0].at, round((series[0].at - series[1].at) / 3600) * 3600
    unforeseen = (each for each in alike if latest - each.at < DAY - slack and not each.period)
    return sum(not _near(alike, each.at - gap, slack) for each in unforeseen)


def _rests_at_weekends(local: datetime, alike: Sequence[Surge], slack: float) -> bool:
    """Whether it came on the Friday before the last weekend, but not during it."""
    friday, *weekend = sorted(_days(local, (4, 5, 6), -1, 3 + (local.weekday() > 4)))[:3]
    came = [bool(_near(alike, at, slack)) for at in (friday, *weekend)]
    return local.weekday() < 5 and came == [True, False, False]


def _days(local: datetime, weekdays: Sequence[int], direction: int, count: int) -> list[float]:
    days = (local + timedelta(days=direction * n) for n in range(1, 7 * count + 1))
    return [day.timestamp() for day in days if day.weekday() in weekdays][:count]


def _near(surges: Sequence[Surge], at: float, slack: float) -> Surge | None:
    return next((each for each in reversed(surges) if abs(each.at - at) <= slack), None)
