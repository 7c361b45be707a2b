"""How much longer a task takes the first time that a child runs it."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import median
from typing import Any

MOST_PAIRS = 20_000


class Warmup:
    def __init__(self) -> None:
        self._run_before: set[tuple[Any, str]] = set()
        self._first: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=6))
        self._later: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=16))

    def note(self, task: str, runs: Sequence[tuple[float, Any]]) -> None:
        """`runs` are seconds and process ids."""
        if len(self._run_before) > MOST_PAIRS:
            self._run_before.clear()
        first, later = self._first[task], self._later[task]
        for seconds, pid in runs:
            if (pid, task) in self._run_before:
                later.append(seconds)
            else:
                self._run_before.add((pid, task))
                first.append(seconds)

    def usual(self, task: str) -> float:
        return median(self._later.get(task) or self._first.get(task) or [math.inf])

    def extra(self) -> float:
        """Only what every recent first run had over nearly every later one is not chance."""
        extras = [0.0]
        for task, first in list(self._first.items()):
            if len(first) > 1 and len(later := sorted(self._later[task])) > 2:
                extras.append(min(first) - later[len(later) * 9 // 10])
        return max(extras)
