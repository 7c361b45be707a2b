"""Waits as a histogram whose buckets are a fifth apart, so a quantile is within a tenth."""

import math
from collections.abc import Mapping

SHORTEST = 0.001
STEPS_TO_DOUBLE = 4


def bucket(seconds: float) -> int:
    return round(STEPS_TO_DOUBLE * math.log2(seconds / SHORTEST)) if seconds > SHORTEST else 0


def quantile(counts: Mapping[int, int], share: float) -> float | None:
    left = share * sum(counts.values())
    for index in sorted(counts):
        left -= counts[index]
        if counts[index] and left <= 0:
            return round(SHORTEST * 2 ** (index / STEPS_TO_DOUBLE), 3)
    return None
