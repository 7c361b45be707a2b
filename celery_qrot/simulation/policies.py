"""The policies that `qrot_simulate` compares."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from ..planning import backlog
from ..planning.durations import Estimate, Point
from ..planning.planner import decide, formula
from ..planning.values import Memory, Observation, Running, Spec, Worker
from .replay import Job, Line, ModelPool, Policy, Result, Setup, replay

ON_TIME = 0.01  # The late share that a static pool may have.
CELERY_KEEPALIVE = 30


class Learner(Policy):
    """Sees what a live tick sees: sampled queues, running jobs' ages and finished durations."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.estimates: dict[str, Estimate] = {}
        self._assumed = {
            t: Estimate.assumed(s, "settings") for t, s in setup.task_durations.items()
        }
        self._default = Estimate.assumed(setup.default_duration, "default")
        self._cohorts: dict[str, list[backlog.Cohort]] = defaultdict(list)
        self._heads: dict[str, int] = defaultdict(int)
        self._last_look: float | None = None

    def observe(self, pool: ModelPool) -> Observation:
        runs: dict[str, list[Point]] = defaultdict(list)
        for job in pool.finished:
            runs[job.task].append((job.duration, 1))
        for task, points in runs.items():
            self.estimates[task] = self.estimates.get(task, Estimate()).learn(points)
        queued = backlog.in_delivery_order(
            ranked for line in pool.lines for ranked in self._read(line, pool.now)
        )
        self._last_look = pool.now
        running = [Running(job.task, pool.now - start) for start, job in pool.running]
        started = Counter(job.task for job in pool.started)
        tasks = {*started, *(job.task for job in running), *(job.task for job in queued)}
        return Observation(
            now=pool.now,
            current=pool.size,
            estimates={
                task: self.estimates.get(task) or self._assumed.get(task, self._default)
                for task in tasks
            },
            workers=[Worker("model", pool.size, self.setup.minimum, self.setup.maximum, running)],
            queued=queued,
            starting=pool.starting,
            started=started,
            finished={task: len(points) for task, points in runs.items()},
        )

    def _read(self, line: Line, now: float) -> Iterator[backlog.Ranked]:
        taken, self._heads[line.name] = line.head - self._heads[line.name], line.head
        cohorts = backlog.track(self._cohorts[line.name], len(line), taken, self._last_look, now)
        self._cohorts[line.name] = cohorts
        sample = {}
        for position in range(0, len(line), math.ceil(len(line) / backlog.READ_WHOLE) or 1):
            job = line.jobs[line.head + position]
            sample[position] = backlog.Message(job.task, job.enqueued_at)
        lane = backlog.Lane(line.name, len(line), sample=sample)
        return backlog.expand(lane, cohorts, {}, self.setup.target_for(line.name), now)


class Qrot(Learner):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        target = min(setup.queue_targets.values(), default=setup.target)
        self._spec = Spec(target, setup.minimum, setup.maximum, setup.interval, setup.startup)
        self._memory = Memory()

    def size(self, pool: ModelPool) -> int:
        decision, self._memory = decide(self._spec, self.observe(pool), self._memory)
        return decision.desired


class Formula(Learner):
    """The plain rule of thumb, applied afresh at each tick."""

    def size(self, pool: ModelPool) -> int:
        seen = self.observe(pool)
        return formula(seen.queued, seen.estimates)


class CeleryAutoscale(Policy):
    """`--autoscale`: a process for each task held, shrinking only after a quiet spell."""

    grows_on_arrival = True

    def size(self, pool: ModelPool) -> int:
        last = max((line.times[line.tail - 1] for line in pool.lines if line.tail), default=0.0)
        quiet = pool.now - last > CELERY_KEEPALIVE
        return min(pool.size, pool.queued + len(pool.running)) if quiet else pool.size


def smallest_static(jobs: Sequence[Job], setup: Setup) -> Result:
    """The smallest fixed pool that is on time, or the largest allowed if none is."""

    @cache
    def run(size: int) -> Result:
        return replay(jobs, Policy(replace(setup, minimum=size, maximum=size)))

    sizes = range(max(1, setup.minimum), setup.maximum)
    return run(sizes.start + bisect_left(sizes, True, key=lambda n: run(n).late_share <= ON_TIME))


POLICIES: Mapping[str, type[Policy]] = {"qrot": Qrot, "formula": Formula, "celery": CeleryAutoscale}


def compare(
    jobs: Sequence[Job], setup: Setup, on_progress: Callable[[str, int], object]
) -> dict[str, Result]:
    results = {
        name: replay(jobs, policy(setup), partial(on_progress, name))
        for name, policy in POLICIES.items()
    }
    on_progress("static", 0)
    return {**results, "static": smallest_static(jobs, setup)}
