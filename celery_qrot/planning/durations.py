"""How long a task takes: a small weighted histogram, so that tails and second peaks survive."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

Point = tuple[float, float]  # seconds, weight

HALF_LIFE_RUNS = 200
SHORTEST = 0.001


def histogram(points: Iterable[Point], steps: int = 2) -> tuple[Point, ...]:
    """Merge points into `steps` buckets for each doubling, keeping each bucket's exact mean."""
    buckets: dict[int, list[float]] = {}
    for seconds, weight in points:
        bucket = math.floor(steps * math.log2(seconds if seconds > SHORTEST else SHORTEST))
        totals = buckets.setdefault(bucket, [0.0, 0.0])
        totals[0] += seconds * weight
        totals[1] += weight
    return tuple(
        sorted((total / weight, weight) for total, weight in buckets.values() if weight > 1e-3)
    )


@dataclass(frozen=True)
class Estimate:
    points: tuple[Point, ...] = ()
    runs: int = 0
    source: str = "recorded"
    spread: float = 0.0  # The standard deviation, which the buckets are too coarse to show.

    @classmethod
    def assumed(cls, seconds: float, source: str) -> Estimate:
        return cls(((seconds, 1.0),), source=source)

    @cached_property
    def weight(self) -> float:
        return sum(weight for _, weight in self.points)

    @cached_property
    def mean(self) -> float:
        return self.within(math.inf)

    @cached_property
    def usual(self) -> tuple[float, float]:
        """The range outside which a run is a surprise."""
        return self._quantile(0.02) / 1.5, self._quantile(0.98) * 1.5

    def within(self, horizon: float) -> float:
        """The slot time that one run takes up in its first `horizon` seconds."""
        return sum([w * (s if s < horizon else horizon) for s, w in self.points]) / self.weight

    def within_if_arriving(self, horizon: float) -> float:
        """The same, for a run that starts at any moment before the horizon."""
        capped = ((min(seconds, horizon), weight) for seconds, weight in self.points)
        return sum(w * s * (1 - s / horizon / 2) for s, w in capped) / self.weight

    def remaining(self, age: float) -> float:
        """What is left of a run of this age. One older than any recorded is taken as half done."""
        left, weight = age * 0.01, 0.01
        for seconds, share in reversed(self.points):
            if seconds <= age:
                break
            left += (seconds - age) * share
            weight += share
        return left / weight

    def scaled(self, factor: float) -> Estimate:
        points = tuple((seconds * factor, weight) for seconds, weight in self.points)
        return self if factor == 1 else Estimate(points, self.runs, self.source)

    def learn(self, runs: Sequence[Point]) -> Estimate:
        """Add finished runs. The past fades with each run, and fast once runs surprise it."""
        count = sum(weight for _, weight in runs)
        low, high = self.usual if self.points else (0.0, math.inf)
        surprises = sum(weight for seconds, weight in runs if not low <= seconds <= high)
        keep = 0.5 ** (count / HALF_LIFE_RUNS + surprises**2 / count)
        faded = [(seconds, weight * keep) for seconds, weight in self.points]
        merged = histogram([*faded, *runs])
        past = keep * self.weight * (self.spread**2 + self.mean**2) if self.points else 0.0
        weight = keep * self.weight + count
        mean = sum(seconds * share for seconds, share in (*faded, *runs)) / weight
        variance = (past + sum(seconds**2 * share for seconds, share in runs)) / weight - mean**2
        return Estimate(merged, self.runs + round(count), spread=math.sqrt(max(0.0, variance)))

    def given_running(self, ages: Sequence[float], finishing_rate: float) -> Estimate:
        """Raise the estimate for runs that have already outlasted it."""
        limit = self.usual[1] if self.runs else self.mean
        overdue = sorted(age for age in ages if age > limit)
        if self.runs:
            overdue = overdue[:-1]  # Against real recordings, one slow run is only an outlier.
        if not overdue:
            return self
        finished_meanwhile = max(finishing_rate * overdue[-1], 0.01)
        usual = [(s, w / self.weight * finished_meanwhile) for s, w in self.points]
        points = histogram([*usual, *((2 * age, 1.0) for age in overdue)])
        return Estimate(points, self.runs, self.source)

    def _quantile(self, share: float) -> float:
        left = share * self.weight
        for seconds, weight in self.points:
            left -= weight
            if left <= 0:
                return seconds
        return self.points[-1][0]
