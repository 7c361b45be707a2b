"""How a worker sizes itself inside what the tick grants. The simulator runs this too."""

import math
from collections import deque
from typing import NamedTuple

SHORTEST_LINGER, LONGEST_LINGER = 3.5, 900.0
LINGER_PER_COST = 20  # Starting slots again then takes at most a twentieth of the time.
COSTLY = 1.0  # Seconds to start a slot, from which tasks would notice.
BURST = 8  # This many tasks at once are ordinary traffic.
LONGEST_HOLD = 2.0  # A prefetched task that waits this long is offered to other workers.
WARY_FOR = 30.0  # After giving tasks back, take only what there is a slot for.


class Grant(NamedTuple):
    floor: int
    allowance: int
    limit: int  # Only a task that would expire takes a worker past its allowance, up to this.
    others_have_room: bool = False
    lasting: bool = False  # Keep to it even if ticks stop.


class Sizer:
    """Keeps as many slots as were needed at any moment of the last `linger` seconds."""

    def __init__(self, size: int = 0) -> None:
        self.cost = 0.1  # Seconds that a new slot loses to its fork, set-up and first task.
        self._demand = size
        self._peaks: deque[tuple[float, int]] = deque()  # When each ended. Highest first.

    @property
    def linger(self) -> float:
        return min(LONGEST_LINGER, max(SHORTEST_LINGER, LINGER_PER_COST * self.cost))

    @property
    def next_shrink(self) -> float:
        return self._peaks[0][0] + self.linger if self._peaks else math.inf

    def note(self, now: float, demand: int) -> None:
        """`demand` is the tasks in hand, as far as the worker may run them."""
        peaks, before, self._demand = self._peaks, self._demand, demand
        if demand < before:
            while peaks and peaks[-1][1] <= before:
                peaks.pop()
            peaks.append((now, before))

    def size(self, now: float, least: int, most: int) -> int:
        while self.next_shrink <= now:
            self._peaks.popleft()
        size = max(self._demand, self._peaks[0][1] if self._peaks else 0)
        if self.cost >= COSTLY:
            size += math.ceil(math.sqrt(size))  # Started ahead of need.
        return max(least, min(most, size))


def most_in_hand(grant: Grant, most: int, pace: float, since_giving_back: float) -> float:
    """Hold only what could start at once, and the `pace` tasks that will within a second."""
    return (most if since_giving_back < WARY_FOR else max(most, grant.limit)) + pace


def slots_for_cores(busy: float, used: float, waiting: float, cores: float) -> tuple[float, bool]:
    """How many tasks like the running ones fill the cores, and whether they are full now.

    Of `busy` tasks, `waiting` were on average queuing for a core, and the rest used `used` cores.
    """
    progressing = max(1.0, busy - waiting)
    if waiting > 0.3 * busy or used > 0.9 * cores:
        return progressing, True
    return 1.25 * progressing * cores / max(used, 0.001), False
