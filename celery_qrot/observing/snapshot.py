"""What one tick sees, for all pools."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from ..config import Config
from ..durations.estimates import DurationEstimates
from ..planning.backlog import Lane
from ..planning.foresight import Calendar
from ..text import describe
from ..worker.report import Report
from .cluster import Cluster, Reading
from .membership import PoolMembers, group
from .survey import Question, Survey

HOLD_LIMIT_USED = 0.5  # The rest is for the task itself, if it is acknowledged late.


@dataclass(frozen=True)
class Snapshot:
    now: float
    config: Config
    survey: Survey
    pools: Sequence[PoolMembers]
    reading: Reading
    error: str  # Why the queues could not be read.
    calendar: Calendar
    likely_mix: Callable[[str], Mapping[str, float]]

    @cached_property
    def lanes(self) -> Mapping[str, Sequence[Lane]]:
        by_queue = defaultdict(list)
        for lane in self.reading.lanes:
            by_queue[lane.queue].append(lane)
        return by_queue

    @cached_property
    def received(self) -> Mapping[str, Mapping[str, float]]:
        """By queue and task, since the last tick."""
        received: dict[str, Counter[str]] = defaultdict(Counter)
        for tally in (tally for report in self.survey.reports for tally in report.tallies):
            received[tally.queue][tally.task] += tally.received
        return received

    @cached_property
    def answered(self) -> Collection[str]:
        """Workers' names and boot ids."""
        return {each for report in self.survey.reports for each in (report.name, report.boot)}

    @cached_property
    def served(self) -> Collection[str]:
        """The queues that any pool answers for."""
        return {queue for pool in self.pools for queue in (*pool.queues, *pool.own_queues)}

    @cached_property
    def with_room(self) -> Mapping[str, Sequence[Report]]:
        """By queue, the workers that could start another task now."""
        workers = defaultdict(list)
        for report in self.survey.reports:
            in_hand = len(report.running) + sum(h.jobs for h in report.held if h.waited >= 0)
            if in_hand < report.allowance and not (report.draining or report.machine.held_back_by):
                for queue in report.queues:
                    workers[queue].append(report)
        return workers

    @cached_property
    def longest_wait(self) -> Callable[[str], float]:
        """A queue's target, or less if the broker would redeliver a task held for that long."""
        limits = self.reading.hold_limits
        return cache(
            lambda q: min(self.config.target_for(q), HOLD_LIMIT_USED * limits.get(q, math.inf))
        )


def take_snapshot(
    cluster: Cluster,
    config: Config,
    question: Question,
    remembered: Mapping[str, Sequence[str]],
    also_read: Collection[str],
    estimates: DurationEstimates,
    clock: Callable[[], float],
) -> Snapshot:
    """A failure of either half leaves the other: without workers' answers a pool can still grow."""
    try:
        survey = cluster.survey(question)
    except Exception as failure:
        survey = Survey(error=f"the workers could not be asked ({describe(failure)})")
    pools = group(config, cluster.app, survey.reports, remembered)
    shared = {queue for pool in pools for queue in pool.queues}
    own = {queue for pool in pools for queue in pool.own_queues}
    unattended = shared - {queue for report in survey.reports for queue in report.queues}
    if survey.error or not survey.possible:
        unattended = set()
    try:
        reading, error = cluster.read({*shared, *own, *also_read}, unattended), ""
    except Exception as failure:
        reading, error = Reading(), f"the broker could not be read ({describe(failure)})"
    now, frequencies = clock(), cache(estimates.frequencies)
    mix = cache(lambda queue: cluster.likely_mix(frequencies(), queue))
    return Snapshot(now, config, survey, pools, reading, error, cluster.calendar(now), mix)
