"""The spare slots that keep unforeseen work on time while a replica starts.

Arrivals are replayed, as they come, through simple model pools. Each follows the load at some
pace, as late as a real pool would, and adds a fixed number of spare slots. The cheapest model
that has been on time sets the reserve.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .surges import Load
from .values import PoolLimits

PACES = (1.5, 10.0, math.inf)  # In reaction times. The last is a fixed pool.
SPARES = (0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32)  # In replicas.
HALF_LIFE = 4 * 3600
LATE_SHARE = 0.004  # Well under the 1% that is promised, because the models are rough.
FORGIVEN = 0.25  # Late jobs. It lets the reserve go once traffic has long stopped.
WAIT_USED = 0.85  # Of the target.


@dataclass(frozen=True)
class Reserve:
    watched: float = 0.0  # Seconds.
    jobs: float = 0.0
    mean: float = 0.0  # Slots.
    levels: Sequence[float] = (0.0,) * len(PACES)  # The load as each pace sees it.
    delayed: Sequence[float] = (0.0,) * len(PACES)  # The same, as ready slots would lag it.
    queues: Sequence[float] = (0.0,) * len(PACES) * len(SPARES)  # Seconds of work.
    late: Sequence[float] = (0.0,) * len(PACES) * len(SPARES)  # Jobs.


def replay(state: Reserve, load: Load, limits: PoolLimits) -> Reserve:
    _, seconds, jobs, work = load
    watched, keep = state.watched + seconds, 0.5 ** (seconds / HALF_LIFE)

    def toward(value: float, goal: float, over: float) -> float:
        return value + (goal - value) * min(1.0, seconds / min(watched, over))

    levels = [
        toward(level, load.slots, pace * limits.reaction) if pace < math.inf else 0.0
        for level, pace in zip(state.levels, PACES, strict=True)
    ]
    delayed = [toward(*pair, limits.reaction) for pair in zip(state.delayed, levels, strict=True)]
    scored = jobs if watched > 3 * limits.reaction else 0.0  # No reserve helps a cold start.
    others = work * (1 - 1 / jobs) if jobs > 1 else 0.0  # A job does not wait for itself.
    sizes = [level + spare * limits.step for level in delayed for spare in SPARES]
    queues, late, wait = [], [], WAIT_USED * limits.target
    for size, queue, missed in zip(sizes, state.queues, state.late, strict=True):
        size = size if size > limits.minimum else limits.minimum
        over = queue + others - size * (wait + seconds / 2)
        missed *= keep
        if over > 0 or size < 1:
            missed += scored * (over / others if size >= 1 and over < others else 1.0)
        queue += work - size * seconds
        # A real pool would grow to clear a longer queue.
        queues.append(0.0 if queue < 0 else min(queue, size * limits.target))
        late.append(missed)
    mean = toward(state.mean, load.slots, HALF_LIFE)
    return Reserve(watched, state.jobs * keep + scored, mean, levels, delayed, queues, late)


def slots(state: Reserve, limits: PoolLimits) -> float:
    """The load and its reserve, by the cheapest model that was on time, or the least late."""
    allowed = max(LATE_SHARE * state.jobs + FORGIVEN, min(state.late))
    options = []
    for index, (pace, level) in enumerate(zip(PACES, state.levels, strict=True)):
        scores = zip(SPARES, state.late[index * len(SPARES) :], strict=False)
        if (spare := next((s for s, late in scores if late <= allowed), None)) is not None:
            cost = spare * limits.step + (state.mean if pace < math.inf else 0.0)
            options.append((cost, level + spare * limits.step))
    return min(options)[1]
