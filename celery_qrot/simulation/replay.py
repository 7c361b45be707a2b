"""Running jobs under a policy, and scoring the run."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from heapq import heapreplace

from .policies import CeleryAutoscale, Formula, Policy, Qrot
from .setup import Setup
from .traces import Job

SETTLED_AFTER = 3600  # By now every policy has let its slots go, or means to keep them.
ON_TIME = 0.01  # The late share that a static pool may have.
POLICIES: dict[str, type[Policy]] = {"qrot": Qrot, "formula": Formula, "celery": CeleryAutoscale}


@dataclass(frozen=True)
class Result:
    late_share: float
    median_wait: float
    p95_wait: float
    max_wait: float
    cost_ratio: float
    slot_seconds: float
    peak_concurrency: int
    launches: int  # Of processes, or of replicas.


def replay(policy: Policy, on_progress: Callable[[int], object] = lambda started: None) -> Result:
    model, interval = policy.model, policy.setup.interval
    while not model.done:
        policy.tick()
        ticks = 1
        if model.now > model.last_end + SETTLED_AFTER and not (model.busy or model.queued):
            wake = min(model.next_arrival - 2 * interval, policy.may_sleep_until())
            ticks = max(1, int((wake - model.now) / interval)) if wake < math.inf else 1
        model.advance(model.now + ticks * interval)
        on_progress(len(model.waits))
    return _scored(model.waits, policy.setup, model.paid_until_last_end, model.peak, model.launches)


def static(jobs: Sequence[Job], setup: Setup, size: int) -> Result:
    """A fixed pool that serves all queues in order of arrival."""
    start = jobs[0].enqueued_at // setup.interval * setup.interval
    free_at, waits = [start] * size, []
    for job in jobs:
        begins = max(job.enqueued_at, free_at[0])
        heapreplace(free_at, begins + job.duration)
        waits.append((job, begins - job.enqueued_at))
    return _scored(waits, setup, size * (max(free_at) - start), size, 0)


def smallest_static(jobs: Sequence[Job], setup: Setup) -> Result:
    """The smallest fixed pool that is on time, or the largest allowed if none is."""
    run = cache(partial(static, jobs, setup))
    least = math.ceil(max(1, setup.minimum) / setup.step) * setup.step
    sizes = range(min(least, setup.maximum), setup.maximum + 1, setup.step)
    return run(sizes[bisect_left(sizes[:-1], True, key=lambda n: run(n).late_share <= ON_TIME)])


def compare(
    jobs: Sequence[Job], setup: Setup, on_progress: Callable[[str, int], object]
) -> dict[str, Result]:
    results = {
        name: replay(policy(jobs, setup), partial(on_progress, name))
        for name, policy in POLICIES.items()
    }
    on_progress("static", 0)
    return {**results, "static": smallest_static(jobs, setup)}


def _scored(
    waits: Sequence[tuple[Job, float]], setup: Setup, paid: float, peak: int, launches: int
) -> Result:
    ordered, target_for = sorted([wait for _, wait in waits]), cache(setup.target_for)
    return Result(
        late_share=sum([wait > target_for(job.queue) for job, wait in waits]) / len(waits),
        median_wait=ordered[len(ordered) // 2],
        p95_wait=ordered[len(ordered) * 95 // 100],
        max_wait=ordered[-1],
        cost_ratio=paid / sum([job.duration for job, _ in waits]),
        slot_seconds=paid,
        peak_concurrency=peak,
        launches=launches,
    )
