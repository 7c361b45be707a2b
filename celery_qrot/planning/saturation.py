"""Finding the size past which more slots only make each task slower.

If `busy` slots run tasks `slowdown` times slower than a smaller pool did, then by Little's law
`busy / slowdown` slots would get as much done. But tasks may be slower for reasons of their own,
so each cut is a trial: it stands only if throughput holds. Now and then a raise is tried too.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from .durations import Point
from .sizing import BURST

ENOUGH_RUNS = 30
LARGEST_ERROR = 0.1
WINDOW_IN_RUNS = 3  # A shorter window is mostly tasks that began before it.
HEADROOM = 1.3  # Staying a little past the knee shows at once when the knee moves up.
CROWDED = 1.5
SMALL = 1.5 * BURST  # So few tasks are taken not to crowd each other.
THROUGHPUT_KEPT = 0.85
RAISE_PAYS = 1.2
BLIND_CUT_EVERY, RAISE_EVERY = 1800, 60
MOST_TASKS = 20


@dataclass(frozen=True)
class Window:
    """Runs that ended while the pool kept about one size."""

    slots: int = 0
    running: int = 0  # When it began.
    seconds: float = 0.0
    # By task: runs, their seconds, and the squares of those.
    totals: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)

    @property
    def runs(self) -> float:
        return sum(runs for runs, _, _ in self.totals.values())

    @property
    def worked(self) -> float:
        return sum(seconds for _, seconds, _ in self.totals.values())

    @property
    def busy(self) -> float:
        return self.worked / self.seconds

    @property
    def rate(self) -> float:
        return self.runs / self.seconds

    @property
    def error(self) -> float:
        """The standard error of its durations, as a share of them."""
        variance = sum(squares - seconds**2 / n for n, seconds, squares in self.totals.values())
        return math.sqrt(max(0.0, variance)) / self.worked

    def is_telling(self, running: int) -> bool:
        """It is not while the runs that have ended leave most of the running ones unexplained."""
        long_enough = self.seconds >= WINDOW_IN_RUNS * self.worked / self.runs
        precise = self.runs >= ENOUGH_RUNS and self.error <= LARGEST_ERROR
        return long_enough and precise and self.busy >= running / 3

    def is_plainly_behind(self, other: Window) -> bool:
        """Short of 70% of the other's rate, by two standard deviations of a Poisson count."""
        expected = 0.7 * other.rate * self.seconds
        return self.runs < expected - 2 * math.sqrt(expected)

    def plus(self, seconds: float, runs: Mapping[str, Sequence[Point]]) -> Window:
        totals = dict(self.totals)
        for task, points in runs.items():
            count, worked, squares = totals.get(task, (0.0, 0.0, 0.0))
            for length, n in points:
                count, worked, squares = count + n, worked + n * length, squares + n * length**2
            totals[task] = count, worked, squares
        heaviest = sorted(totals.items(), key=lambda item: -item[1][1])[:MOST_TASKS]
        totals = {task: total for task, total in heaviest if total[1]}
        return replace(self, seconds=self.seconds + seconds, totals=totals)

    def gain(self, other: Window) -> float:
        """How much more work got done here, allowing for a change in the mix of tasks."""
        return self.busy / other.busy / (self.slowdown(other) or 1)

    def slowdown(self, other: Window) -> float | None:
        """How much longer the same tasks took here, or None if the mix has changed too much."""
        both = [(self.totals[t], other.totals[t]) for t in self.totals if t in other.totals]
        here = sum(ours[1] for ours, _ in both)
        there = sum(ours[0] * theirs[1] / theirs[0] for ours, theirs in both)
        return here / there if here > self.worked / 2 else None


@dataclass(frozen=True)
class Saturation:
    cap: int | None = None
    slowdown: float = 1.0  # What the pool's own crowding adds to durations.
    window: Window = field(default_factory=Window)
    previous: Window | None = None  # The last full window, if the pool was behind then.
    baseline: Window | None = None  # The least crowded that tasks have lately been.
    on_trial: bool = False
    cap_before_trial: int | None = None
    settled_at: float = 0.0
    next_blind_cut: float = 0.0
    next_raise: float = 0.0


@dataclass(frozen=True)
class Pressure:
    now: float
    seconds: float  # Since the last tick.
    runs: Mapping[str, Sequence[Point]]
    running: int
    slots: int  # Allowed since the last tick.
    maximum: int
    backlog: bool  # At this rate it will be late, and nothing but the size holds the pool back.

    @property
    def behind(self) -> bool:
        return self.backlog and self.running >= 0.7 * self.slots


def update(state: Saturation, tick: Pressure) -> Saturation:
    if tick.now - tick.seconds < state.settled_at <= tick.now + 3600:
        return state
    old = state.window
    grew = tick.running > max(SMALL, 1.2 * old.running)
    filling = (grew or (tick.backlog and not tick.behind)) and tick.slots > SMALL and not state.cap
    if filling or not 0.7 < tick.slots / (old.slots or 0.1) < 1.5:
        # A few runs from before the pool grew are the only baseline that a sudden backlog leaves.
        few = old if old.slots <= SMALL and old.runs >= BURST and old.error < 0.2 else None
        window = Window(tick.slots, tick.running)
        state = replace(state, window=window, baseline=state.baseline or few)
        if filling:  # These runs met any size of crowd, and a worker that was busy forking.
            return state
    window, before = state.window.plus(tick.seconds, tick.runs), state.previous
    patience = max(RAISE_EVERY, 4 * (before or state.baseline or window).seconds)
    if not (window.runs or tick.running) or (state.cap and window.seconds > patience):
        return _released(state, state.baseline)  # The tasks that were crowded have gone.
    if not window.runs:
        return replace(state, window=window) if state.cap else state
    if state.on_trial and before and window.is_plainly_behind(before):
        return _failed(state, window, tick)
    if not window.is_telling(tick.running):
        return replace(state, window=window)
    slowdown = window.slowdown(state.baseline) if state.baseline else None
    if not state.baseline or slowdown is None:
        return _released(state, window)
    if not tick.behind and not (state.cap and window.busy > state.cap / CROWDED):
        suspect = slowdown >= CROWDED and window.busy > 1.2 * state.baseline.busy
        return _released(state, state.baseline if suspect else window)
    if state.on_trial and before and tick.behind:
        size, gain = window.busy / before.busy, window.gain(before)
        if (state.cap or 0) > before.slots:
            if gain < RAISE_PAYS:
                return _moved(replace(state, on_trial=False), state.cap_before_trial, window, tick)
            state, slowdown = replace(state, baseline=window), 1.0
        elif size > 0.9 or gain < THROUGHPUT_KEPT:
            return _failed(state, window, tick)
    return _next_cap(state, window, slowdown, tick)


def _next_cap(state: Saturation, window: Window, slowdown: float, tick: Pressure) -> Saturation:
    baseline, before = state.baseline or window, state.previous
    if slowdown < 0.8 or not (state.cap or window.busy > 1.2 * baseline.busy):
        baseline, slowdown = window, 1.0
    crowding = max(1.0, slowdown) if state.cap else 1.0
    state = replace(state, baseline=baseline, slowdown=crowding, previous=window, on_trial=False)
    trial = replace(state, on_trial=True, cap_before_trial=state.cap)
    knee = math.ceil(HEADROOM * window.busy / max(1.0, slowdown)) + 1
    # While a pool can still grow, growing is the better test.
    full = tick.slots >= min(tick.maximum, state.cap or tick.maximum)
    grew_in_vain = before and window.busy > 1.3 * before.busy and window.gain(before) < 1.1
    if tick.behind and tick.slots > BURST and (full or grew_in_vain):
        # If the baseline got as much done, it may itself have been past the knee.
        unproven = SMALL < baseline.busy > 0.8 * window.busy / slowdown
        if unproven and tick.now >= state.next_blind_cut:
            return _moved(trial, math.ceil(tick.slots / 3), window, tick)
        if slowdown >= CROWDED and knee < (0.75 if state.cap else 0.65) * tick.slots:
            return _moved(trial, max(knee, tick.slots // 4), window, tick)
    if state.cap and knee > state.cap:
        return _moved(state, knee if knee < tick.maximum else None, window, tick)
    if state.cap and tick.behind and tick.now >= state.next_raise:
        return _moved(trial, math.ceil(1.4 * tick.slots), window, tick)
    return replace(state, window=Window(tick.slots, tick.running))


def _released(state: Saturation, baseline: Window | None) -> Saturation:
    return Saturation(baseline=baseline, next_blind_cut=state.next_blind_cut)


def _failed(state: Saturation, window: Window, tick: Pressure) -> Saturation:
    """The smaller pool got less done, so its tasks were not crowded: they are the new baseline."""
    fresh = Saturation(baseline=window, next_blind_cut=tick.now + BLIND_CUT_EVERY)
    return _moved(fresh, state.cap_before_trial, window, tick)


def _moved(state: Saturation, cap: int | None, window: Window, tick: Pressure) -> Saturation:
    """Tasks that are under way belong to the old size, unless they are too short to matter.

    They matter more the deeper the cut. That is ignored in a first cut, which may be needless.
    """
    length = window.worked / window.runs
    crowd = max(1.0, window.busy / cap) if cap and state.cap else 1.0
    return replace(
        state,
        cap=cap,
        slowdown=state.slowdown if cap else 1.0,
        window=Window(),
        settled_at=tick.now + length if crowd * length > tick.seconds / WINDOW_IN_RUNS else 0.0,
        next_raise=tick.now + RAISE_EVERY,
    )
