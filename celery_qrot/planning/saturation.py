"""Finding the size past which more slots only make each task slower.

If `busy` slots run tasks `slowdown` times slower than a smaller pool did, then by Little's law
`busy / slowdown` slots would get as much done. But tasks may be slower for reasons of their own,
so each cut is a trial: it stands only if throughput holds.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from .durations import Point

ENOUGH_RUNS = 30
WINDOW_IN_RUNS = 4  # A shorter window is mostly tasks that began before it.
HEADROOM = 1.3  # Staying a little past the knee shows at once when the knee moves up.
CROWDED = 1.5
THROUGHPUT_KEPT = 0.85
BLIND_TRIAL_EVERY = 1800
MOST_TASKS = 20


@dataclass(frozen=True)
class Window:
    """Runs that ended while the pool kept about one size."""

    seconds: float = 0.0
    totals: Mapping[str, Point] = field(default_factory=dict)  # Seconds and runs, by task.

    @property
    def worked(self) -> float:
        return sum(seconds for seconds, _ in self.totals.values())

    @property
    def runs(self) -> float:
        return sum(runs for _, runs in self.totals.values())

    @property
    def busy(self) -> float:
        return self.worked / self.seconds

    def plus(self, seconds: float, runs: Mapping[str, Sequence[Point]]) -> "Window":
        totals = dict(self.totals)
        for task, points in runs.items():
            worked, count = totals.get(task, (0.0, 0.0))
            for length, weight in points:
                worked, count = worked + length * weight, count + weight
            totals[task] = worked, count
        heaviest = sorted(totals.items(), key=lambda item: -item[1][0])[:MOST_TASKS]
        return Window(self.seconds + seconds, {task: t for task, t in heaviest if t[0]})

    def slowdown(self, other: "Window") -> float | None:
        """How much longer the same tasks took here, or None if the mix has changed too much."""
        both = [(*self.totals[t], *other.totals[t]) for t in self.totals if t in other.totals]
        here = sum(seconds for seconds, *_ in both)
        there = sum(runs * seconds / count for _, runs, seconds, count in both)
        return here / there if here > self.worked / 2 else None


@dataclass(frozen=True)
class Saturation:
    cap: int | None = None
    slowdown: float = 1.0  # What the pool's own crowding adds to durations.
    window: Window = field(default_factory=Window)
    baseline: Window | None = None  # The least crowded that tasks have lately been.
    before_cut: Window | None = None  # Set during a trial.
    cap_before_cut: int | None = None
    settled_at: float = 0.0
    blind_trial_at: float = 0.0


@dataclass(frozen=True)
class Pressure:
    now: float
    seconds: float  # Since the last tick.
    runs: Mapping[str, Sequence[Point]]
    slots: int  # In use, or allowed, since the last tick.
    maximum: int
    behind: bool  # A deep backlog keeps every slot busy.


def update(state: Saturation, tick: Pressure) -> Saturation:
    if not tick.seconds or tick.now - tick.seconds < state.settled_at <= tick.now + 3600:
        return state
    window = state.window.plus(tick.seconds, tick.runs)
    if not window.runs:
        return state if tick.behind else Saturation(baseline=state.baseline)
    if window.runs < ENOUGH_RUNS or window.seconds < WINDOW_IN_RUNS * window.worked / window.runs:
        return replace(state, window=window)
    state = replace(state, window=Window())
    slowdown = window.slowdown(state.baseline) if state.baseline else None
    if not state.baseline or slowdown is None:
        return Saturation(baseline=window, blind_trial_at=state.blind_trial_at)
    if not tick.behind and not (state.cap and window.busy > state.cap / CROWDED):
        suspect = slowdown >= CROWDED and window.busy > 1.2 * state.baseline.busy
        baseline = state.baseline if suspect else window
        return Saturation(baseline=baseline, blind_trial_at=state.blind_trial_at)
    if (before := state.before_cut) and tick.behind:
        cut = window.busy / before.busy
        if cut > 0.9 or cut * (before.slowdown(window) or 0) < THROUGHPUT_KEPT:
            undone = replace(state, baseline=window, slowdown=1.0, before_cut=None)
            later = replace(undone, blind_trial_at=tick.now + BLIND_TRIAL_EVERY)
            return _moved(later, state.cap_before_cut, window, tick)
    return _next_cap(replace(state, before_cut=None), state.baseline, window, slowdown, tick)


def _next_cap(
    state: Saturation, baseline: Window, window: Window, slowdown: float, tick: Pressure
) -> Saturation:
    knee = math.ceil(HEADROOM * window.busy / max(1.0, slowdown)) + 1
    larger = window.busy > 1.2 * baseline.busy
    if slowdown < 0.8 or not (larger or state.cap):
        state = replace(state, baseline=window)
    if state.cap:
        state = replace(state, slowdown=max(1.0, slowdown))
    crowded = slowdown >= CROWDED and (larger or state.cap) and knee < 0.8 * tick.slots
    # A pool that has only ever been full has nothing to compare with, so it tries a cut unasked.
    full = not larger and tick.slots >= min(tick.maximum, state.cap or tick.maximum)
    blind = full and tick.slots > 12 and tick.now >= state.blind_trial_at
    if tick.behind and (crowded or blind):
        trial = replace(state, before_cut=window, cap_before_cut=state.cap)
        return _moved(trial, max(knee if crowded else 0, math.ceil(tick.slots / 2.5)), window, tick)
    if state.cap and knee > state.cap:
        return _moved(state, knee if knee < tick.maximum else None, window, tick)
    return state


def _moved(state: Saturation, cap: int | None, window: Window, tick: Pressure) -> Saturation:
    """Tasks that are under way belong to the old size, unless they are too short to matter."""
    length = window.worked / window.runs
    settled_at = tick.now + length if length > tick.seconds / WINDOW_IN_RUNS else 0.0
    return replace(state, cap=cap, settled_at=settled_at, slowdown=state.slowdown if cap else 1.0)
