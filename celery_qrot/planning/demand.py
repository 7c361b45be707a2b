"""How many slots a line of jobs needs.

A job can fill a slot for no longer than the time in question. So with `ahead` the slot time
that earlier jobs take up in the next T seconds, each capped at T, a job starts within T on
more than `ahead / T` slots. For short jobs that is the queueing rule of thumb; an hour-long
job counts as one slot.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .durations import Estimate
from .values import PoolLimits, Waiting, Worker

GRID = 1.04  # Deadlines this close are checked together.
MARGIN = 0.1  # The share of each target that is kept back for bad estimates.


class Need(NamedTuple):
    slots: int = 0
    jobs: float = 0.0
    work: float = 0.0
    seconds_left: float = 0.0

    @property
    def sentence(self) -> str:
        when = f"within {self.seconds_left:.0f} s" if self.seconds_left >= 1 else "now"
        work = f"{self.work:,.0f}" if self.work >= 1 else f"{self.work:.1f}"
        return f"the next {tasks(self.jobs)} (about {work} s of work) must start {when}"


class Commitment(NamedTuple):
    """What one worker must do before it takes more from the broker."""

    ceiling: int
    remaining: Sequence[float]
    held: Mapping[str, float]

    @property
    def jobs(self) -> float:
        return len(self.remaining) + sum(self.held.values())


def tasks(count: float) -> str:
    return "1 task" if round(count) <= 1 else f"{count:,.0f} tasks"


def count_by_task(jobs: Sequence[Waiting]) -> dict[str, float]:
    counts: dict[str, float] = defaultdict(float)
    for waiting in jobs:
        counts[waiting.task] += waiting.jobs
    return counts


@dataclass(frozen=True)
class Demand:
    limits: PoolLimits
    now: float
    estimates: Mapping[str, Estimate]
    rate_limits: Mapping[str, float]

    @property
    def shortest_horizon(self) -> float:
        """The time given to jobs that are late or nearly so. Less would only buy idle slots."""
        return min(self.limits.interval, self.limits.target / 2) / 2

    def commitment(self, worker: Worker) -> Commitment:
        remaining = [self.estimates[task].remaining(age) for task, age in worker.running]
        held = count_by_task(self.foreseeable(worker.held))
        return Commitment(max(worker.ceiling, len(remaining)), remaining, held)

    def foreseeable(self, jobs: Sequence[Waiting]) -> list[Waiting]:
        """Jobs that can run now, then those whose ETA comes before the next tick could act."""
        soon = self.now + self.limits.reaction
        coming = [waiting for waiting in jobs if self.now < waiting.ready_at <= soon]
        coming.sort(key=lambda waiting: waiting.ready_at)
        return [waiting for waiting in jobs if waiting.ready_at <= self.now] + coming

    def slot_time(
        self, commitments: Sequence[Commitment], queued: Mapping[str, float], horizon: float
    ) -> float:
        """The slot time that all these jobs can take up in the next `horizon` seconds."""
        total = self._work(queued, horizon)
        for ceiling, remaining, held in commitments:
            busy = sum([left if left < horizon else horizon for left in remaining])
            total += min(ceiling * horizon, busy + self._work(held, horizon))
        return total

    def load(self, commitments: Sequence[Commitment], line: Sequence[Waiting]) -> float:
        """Slots that would clear what is in hand within one target, each queue's own."""
        slots = self.slot_time(commitments, {}, self.limits.target) / self.limits.target
        for target in {waiting.target for waiting in line}:
            alike = [waiting for waiting in line if waiting.target == target]
            slots += self._work(count_by_task(alike), target) / target
        return slots

    def for_held(self, worker: Worker) -> Need:
        """What one worker needs for the jobs that it has prefetched."""
        if not worker.held:
            return Need()
        running = self.commitment(worker)._replace(held={})
        return self.for_deadlines([running], self.foreseeable(worker.held), worker.size)

    def for_deadlines(
        self,
        commitments: Sequence[Commitment],
        line: Sequence[Waiting],
        current: int,
        starting: Sequence[float] = (),
    ) -> Need:
        """The fewest slots that start each job of `line` by its deadline."""
        horizons = [self._horizon(waiting) for waiting in line]
        # A job needs no check if one behind it is due as soon.
        binding, soonest = set(), math.inf
        for index in reversed(range(len(line))):
            if horizons[index] < soonest and line[index].task not in self.rate_limits:
                soonest = horizons[index]
                binding.add(index)
        need = Need()
        ahead: dict[str, float] = defaultdict(float)
        for index, waiting in enumerate(line):
            ahead[waiting.task] += waiting.jobs
            if index not in binding:
                continue
            own = min(1.0, waiting.jobs)
            others = {**ahead, waiting.task: ahead[waiting.task] - own}
            slots = self._slots(commitments, others, horizons[index], current, starting)
            if horizons[index] <= self.shortest_horizon:  # It has less time than that, so hold.
                slots = max(slots, min(current, math.ceil(sum(ahead.values()))))
            if slots > need.slots:
                work = sum(jobs * self.estimates[task].mean for task, jobs in ahead.items())
                left = min(waiting.target, waiting.ready_at + waiting.target - self.now)
                need = Need(slots, sum(ahead.values()), work, left)
        return need

    def _horizon(self, waiting: Waiting) -> float:
        """The time in which to start a job."""
        left = waiting.ready_at + waiting.target - self.now
        # Half of the margin is given up as the deadline nears, so that a small error is absorbed.
        left = max(left - MARGIN * (waiting.target + left) / 2, self.shortest_horizon)
        return self.shortest_horizon * GRID ** round(math.log(left / self.shortest_horizon, GRID))

    def _slots(
        self,
        commitments: Sequence[Commitment],
        ahead: Mapping[str, float],
        horizon: float,
        current: int,
        starting: Sequence[float],
    ) -> int:
        """The fewest slots that get through the jobs `ahead` within `horizon`.

        The present slots do if their time, less what starting ones lose, exceeds that work.
        Otherwise split the time in two. During the start-up only the present slots work: first
        on their commitments, and with any `free` time on the line. All slots then share what is
        left over the `window` that remains.
        """
        startup = self.limits.startup
        delays = [min(startup, max(0.0, at - self.now)) for at in starting]
        unready = sum(min(delay, horizon) for delay in delays)
        slots = math.floor((self.slot_time(commitments, ahead, horizon) + unready) / horizon) + 1
        if slots <= current:
            return slots
        # Where new slots come too late, starting many to save a few more seconds is waste.
        window = max(horizon - startup, self.shortest_horizon, min(startup, self.limits.target) / 2)
        horizon = startup + window
        committed = self.slot_time(commitments, {}, startup)
        early, late = self._work(ahead, startup), self._work(ahead, window)
        # What starting all of the line early would take off the window's work.
        done_early = early + late - self._work(ahead, horizon)
        free = max(0.0, current * startup - sum(delays) - committed)
        credit = done_early * min(1.0, free / early) if early else 0.0
        left = self.slot_time(commitments, {}, horizon) - committed + late - credit
        return max(current, math.floor(left / window) + 1)

    def _work(self, counts: Mapping[str, float], horizon: float) -> float:
        total = 0.0
        for task, jobs in counts.items():
            if task in self.rate_limits:
                jobs = min(jobs, self.rate_limits[task] * horizon + 1)
            total += jobs * self.estimates[task].within(horizon)
        return total
