"""Models of other autoscalers, and the settings over which each one's best is sought."""

import math
from collections import deque
from functools import partial
from itertools import product

from celery_qrot.simulation.policies import CeleryAutoscale, Formula, Learner
from celery_qrot.simulation.replay import Policy


class Keda(Policy):
    """A Redis list scaler behind the Kubernetes HPA."""

    def __init__(self, setup, length=5, window=300, capped=True, every=15):
        super().__init__(setup)
        self.length, self.window, self.capped, self.every = length, window, capped, every
        self.wishes, self.next_look = deque(), 0

    def size(self, pool):
        if pool.now < self.next_look:
            return pool.size
        self.next_look = pool.now + self.every - 1e-6
        within_tolerance = abs(pool.queued / self.length / pool.size - 1) <= 0.1
        wish = pool.size if within_tolerance else math.ceil(pool.queued / self.length)
        self.wishes.append((pool.now, wish))
        while self.wishes[0][0] < pool.now - self.window:
            self.wishes.popleft()
        if wish > pool.size:
            return min(wish, max(2 * pool.size, 4)) if self.capped else wish
        return min(pool.size, max(wish for _, wish in self.wishes))


class Dask(Learner):
    """Adaptive scaling. It is given our duration estimates."""

    def __init__(self, setup, horizon=5):
        super().__init__(setup)
        self.horizon, self.wishes = horizon, deque(maxlen=3)

    def size(self, pool):
        seen = self.observe(pool)
        means = {task: estimate.mean for task, estimate in seen.estimates.items()}
        [running] = (worker.running for worker in seen.workers)
        for task, age in running:
            if age > 2 * seen.estimates[task].mean:
                means[task] = max(means[task], 2 * age)
        work = sum(job.jobs * means[job.task] for job in seen.queued)
        work += sum(means[task] for task, _ in running)
        self.wishes.append(min(math.ceil(work / self.horizon), pool.queued + len(running)))
        return max(self.wishes[-1], min(pool.size, max(self.wishes)))


class Judoscale(Policy):
    """Steps up while the oldest job's age is above a range, and down after a spell below it."""

    def __init__(self, setup, high=0.5, step=1, up_every=30, down_after=600):
        super().__init__(setup)
        self.high, self.step = high * setup.target, step
        self.up_every, self.down_after = up_every, down_after
        self.grew_at, self.low_since = -math.inf, None

    def size(self, pool):
        age = max(0, pool.now - pool.next_arrival)
        if age > self.high / 2 or self.low_since is None:
            self.low_since = pool.now
        if age > self.high and pool.now - self.grew_at >= self.up_every:
            self.grew_at = pool.now
            return pool.size + self.step
        if pool.now - self.low_since >= self.down_after:
            self.low_since = pool.now
            return pool.size - 1
        return pool.size


def settings(setup):
    """For each peer, its defaults and then the settings to try."""
    keda = [
        {"length": n, "window": 0, "capped": False, "every": 0} for n in (1, 2, 3, 5, 8, 12, 20)
    ]
    dask = [{"horizon": share * setup.target} for share in (0.1, 0.2, 0.35, 0.5, 0.7, 1, 1.4, 2)]
    judoscale = [
        {"high": high, "step": step, "down_after": after}
        for high, step, after in product((0.05, 0.25), (10, 40, 120), (30, 600))
    ]
    grids = {"KEDA": (Keda, keda), "Dask": (Dask, dask), "Judoscale": (Judoscale, judoscale)}
    peers = {
        name: [peer, *(partial(peer, **each) for each in grid)]
        for name, (peer, grid) in grids.items()
    }
    resizes_processes = setup.startup < 1
    return {
        **peers,
        "Formula": [Formula],
        **({"Celery": [CeleryAutoscale]} if resizes_processes else {}),
    }
