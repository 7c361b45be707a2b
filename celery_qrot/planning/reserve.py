"""The spare slots that keep unforeseen work on time while a replica starts.

Arrivals are replayed, as they come, through small model pools. Each reads the load in one way and
adds spare slots of its own. The real pool follows the cheapest that has been on time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .surges import Load
from .values import PoolLimits

SPARES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16)  # In replicas.
DEVIATIONS = (0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 7, 10)  # In square roots of the load.
FIXED = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24)
TRENDING, RECENT, LASTING, IGNORED = range(4)  # The ways of reading the load.
MODELS = [
    *((reading, spare) for reading in (TRENDING, RECENT) for spare in SPARES),
    *((LASTING, spare) for spare in DEVIATIONS),
    *((IGNORED, size) for size in FIXED),
]
HALF_LIFE = 4 * 3600
LATE_SHARE = 0.004  # Under the 1% that is promised, because the models are rough.
FORGIVEN = 0.25  # Late jobs. It lets the reserve go once traffic has long stopped.
WAIT_USED = 0.85  # Of the target.
WARM_UP = 3  # Reaction times. No reserve helps a cold start, so it is not scored.


class Model(NamedTuple):
    size: int = 0
    ready: int = 0
    starting_for: float = 0.0
    surplus_for: float = 0.0
    behind_for: float = 0.0
    queue: float = 0.0  # Seconds of work.
    late: float = 0.0  # Jobs.
    paid: float = 0.0


@dataclass(frozen=True)
class Reserve:
    watched: float = 0.0  # Seconds.
    jobs: float = 0.0
    # The load in slots, averaged over one reaction time, that average averaged again, and over ten.
    averages: tuple[float, float, float] = (0.0, 0.0, 0.0)
    models: Sequence[Model] = ()


def replay(state: Reserve, load: Load, limits: PoolLimits) -> Reserve:
    _, seconds, jobs, work = load
    watched, keep = state.watched + seconds, 0.5 ** (seconds / HALF_LIFE)
    reaction, step, wait = limits.reaction, limits.step, WAIT_USED * limits.target
    recent, earlier, lasting = state.averages
    recent += (load.slots - recent) * min(1.0, seconds / min(watched, reaction))
    earlier += (recent - earlier) * (min(1.0, seconds / reaction) if watched > reaction else 1)
    lasting += (load.slots - lasting) * min(1.0, seconds / min(watched, 10 * reaction))
    readings = max(0.0, recent + 1.5 * (recent - earlier)), recent, lasting, 0.0
    warm = watched > WARM_UP * reaction
    others = work * (1 - 1 / jobs) if jobs > 1 else 0.0  # A job does not wait for itself.
    # Slots come free one at a time, so long jobs make waits less even than a fluid's.
    in_time = wait + seconds / 2 - min(limits.target, work / (jobs or 1)) / 3
    before = state.models if len(state.models) == len(MODELS) else [Model()] * len(MODELS)
    models = []
    for (reading, spare), model in zip(MODELS, before, strict=True):
        size, ready, starting_for, surplus_for, behind_for, queue, late, paid = model
        extra = spare * (math.sqrt(lasting) if reading == LASTING else step)
        wanted = max(limits.minimum, math.ceil((readings[reading] + extra) / step - 0.02) * step)
        # A replica that goes takes a start-up to come back, so it is kept for that long.
        surplus_for = surplus_for + seconds if wanted < size else 0.0
        if wanted > size or surplus_for > reaction:
            size, surplus_for = wanted, 0.0
        starting_for = starting_for + seconds if ready < size else 0.0
        if ready > size or starting_for > reaction or not warm:
            ready = size
        over = queue + others - ready * in_time
        late, paid = late * keep, paid * keep + size * seconds
        if warm and (over > 0 or not ready):
            late += jobs * (over / others if ready and over < others else 1.0)
        queue = max(0.0, queue + work - ready * seconds) if warm else 0.0
        behind_for = behind_for + seconds if queue > ready * wait else 0.0
        if behind_for > reaction:  # By now a real pool has started replicas to catch up.
            paid, queue = paid + queue * (1 + reaction / limits.target), 0.0
        models.append(Model(size, ready, starting_for, surplus_for, behind_for, queue, late, paid))
    return Reserve(watched, state.jobs * keep + jobs * warm, (recent, earlier, lasting), models)


def slots(state: Reserve) -> int:
    """The size of the cheapest model that was on time, or else of the least late."""
    allowed = LATE_SHARE * state.jobs + FORGIVEN
    best = min(state.models, key=lambda m: (max(allowed, m.late), m.paid), default=Model())
    return best.size


def restarted(state: Reserve, load: float, forget: bool) -> Reserve:
    """After a surge that is a forecast's to cover. `forget` excuses earlier ones of its kind."""
    if forget:
        return Reserve()
    return replace(state, watched=0.0, averages=(load, load, load))
