"""How many slots this machine's cores and memory can bear, judging by the running tasks."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil

from ..planning.sizing import BURST, slots_for_cores
from ..planning.values import UNLIMITED
from . import cgroups

SAMPLE_EVERY = 0.25
KNOWN_FOR = 2.0
MEMORY_MARGIN = 0.1  # Of the total.
UNTRIED_CHILD = 512 * 2**20  # What a child is assumed to need until a task has shown.
GROWN_AFTER = 10.0  # A child that has worked this long has shown what it needs.
PEAK_HALF_LIFE = 300
CHILDREN_REMEMBERED = 8


class Cores:
    """Linux counts the time that each process runs, and the time that it waits for a core."""

    def __init__(self, most: float = math.inf) -> None:
        self._measurable = os.path.exists("/proc/self/schedstat")
        self.count = min(most, cgroups.cores()) if self._measurable else 0.0
        self._always = max(BURST, math.ceil(self.count))
        self._untried = self._always + 2 if self._measurable else UNLIMITED
        self.slots, self.full, self.slowdown = self._untried, False, 1.0
        self._times: dict[int, tuple[int, int]] = {}
        self._at, self._known_at, self._busy = 0.0, 0.0, 0
        self._sums = [0.0] * 4

    def sample(self, now: float, pids: Sequence[int], busy: int) -> None:
        """`pids` are the processes that run the `busy` tasks."""
        if now - self._at < SAMPLE_EVERY or not self._measurable:
            return
        before, self._times = self._times, _times(pids if busy > 1 else ())
        seconds, steadily_busy = now - self._at, min(busy, self._busy)
        self._at, self._busy = now, busy
        both = before.keys() & self._times.keys()
        if len(pids) > 1:  # One task each.
            steadily_busy = len(both)
        if steadily_busy < 2 or not both:
            self.full, self.slowdown, self._sums = False, 1.0, [0.0] * 4
            self._forget(now)
            return
        ran, waited = (sum(self._times[p][i] - before[p][i] for p in both) / 1e9 for i in (0, 1))
        latest = seconds, steadily_busy * seconds, ran, waited
        self._sums = [0.7 * old + new for old, new in zip(self._sums, latest, strict=True)]
        tasks, used, waiting = (total / self._sums[0] for total in self._sums[1:])
        slots, self.full = slots_for_cores(tasks, used, waiting, self.count)
        self.slowdown = max(1.0, tasks / slots) if self.full else 1.0
        # A few tasks say little about a burst of others.
        if self.full or steadily_busy >= self._always - 2:
            self.slots, self._known_at = max(self._always, math.ceil(slots)), now
        else:
            self._forget(now)

    def _forget(self, now: float) -> None:
        """Not at once: many tasks may end together, and the pool would then be cut down."""
        if now - self._known_at > KNOWN_FOR:
            self.slots = self._untried


class Peak(NamedTuple):
    size: float
    at: float
    first_at: float

    def faded(self, now: float) -> float:
        return self.size * 0.5 ** ((now - self.at) / PEAK_HALF_LIFE)


class Memory:
    """A child's need is the memory that it alone holds, at its peak."""

    def __init__(self) -> None:
        self.slots = UNLIMITED
        self._sizes: dict[int, int] = {}
        self._peaks: dict[int, Peak] = {}  # Latest last.
        self._due = 0.0

    @property
    def child_bytes(self) -> int:
        return round(fmean(self._sizes.values())) if self._sizes else 0

    def sample(self, now: float, pids: Sequence[int], busy: Sequence[int], tried: bool) -> None:
        """`tried` is whether any task has run for long enough to show what it needs."""
        if now < self._due:
            return
        self._sizes = {pid: size for pid, size in self._sizes.items() if pid in pids}
        # Reading a size takes a millisecond or more, so children take turns.
        turn = [pid for pid in pids if pid not in self._sizes] + list(self._sizes)
        for pid in turn[:3]:
            with suppress(psutil.Error):
                size = psutil.Process(pid).memory_full_info().uss
                self._sizes.pop(pid, None)
                self._sizes[pid] = size
                if pid in busy or pid in self._peaks or not self._peaks:
                    before = self._peaks.pop(pid, Peak(0, now, now))
                    self._peaks[pid] = Peak(max(size, before.faded(now)), now, before.first_at)
        self._peaks = dict(list(self._peaks.items())[-max(CHILDREN_REMEMBERED, len(pids)) :])
        need = max(_need(list(self._peaks.values()), now), 2**20 if tried else UNTRIED_CHILD)
        free, total = cgroups.memory()
        room = free + sum(self._sizes.values()) - MEMORY_MARGIN * total
        self.slots = max(1, int(room / need))
        ample = self.slots > 4 * len(pids) + 2 * BURST and tried
        self._due = now + (2.0 if ample else SAMPLE_EVERY)


def _need(peaks: Sequence[Peak], now: float) -> float:
    """The mean of the larger half. A young child may still be growing, so it can only raise it."""
    every = sorted(peak.faded(now) for peak in peaks) or [0.0]
    grown = sorted(peak.faded(now) for peak in peaks if peak.at - peak.first_at >= GROWN_AFTER)
    return max(fmean(sizes[len(sizes) // 2 :]) for sizes in (every, grown or every[-1:]))


def _times(pids: Sequence[int]) -> dict[int, tuple[int, int]]:
    times = {}
    for pid in pids:
        with suppress(OSError):
            ran, waited, _ = Path(f"/proc/{pid}/schedstat").read_text().split()
            times[pid] = int(ran), int(waited)
    return times
