"""Models of other autoscalers, and the settings over which each one's best is sought."""

import math
from collections import deque
from itertools import product

from celery_qrot.simulation.policies import Celery56Sizer, CeleryAutoscale, Formula, Rival


class Keda(Rival):
    """A Redis list scaler behind the Kubernetes HPA."""

    length, window, capped, every, with_running = 5, 300, True, 15, False

    def __init__(self, jobs, setup):
        super().__init__(jobs, setup)
        self.wishes, self.next_look = deque(), -math.inf

    def metric(self):
        return (self.model.queued + self.model.busy * self.with_running) / self.length

    def slots(self):
        now, step = self.model.now, self.setup.step
        if now < self.next_look:
            return self.size
        self.next_look = now + self.every - 1e-6
        wish = self.size if abs(self.metric() / self.size - 1) <= 0.1 else math.ceil(self.metric())
        self.wishes.append((now, wish))
        while self.wishes[0][0] < now - self.window:
            self.wishes.popleft()
        if wish > self.size:
            return min(wish, max(2 * self.size, 4 * step)) if self.capped else wish
        return min(self.size, max(wish for _, wish in self.wishes))


class BusyHpa(Keda):
    """The HPA on the share of slots that are busy."""

    share = 0.7

    def metric(self):
        return self.model.busy / self.share


class Dask(Rival):
    """Adaptive scaling. It is given our duration estimates."""

    horizon = 5

    def __init__(self, jobs, setup):
        super().__init__(jobs, setup)
        self.wishes = deque(maxlen=3)

    def slots(self):
        model = self.model
        work = sum(map(self.queued_work, model.queues))
        for job, since in (each for worker in model.workers for each in worker.running.values()):
            work += max(
                self.mean(job.task),
                2 * (model.now - since) * (model.now - since > 2 * self.mean(job.task)),
            )
        self.wishes.append(min(math.ceil(work / self.horizon), model.queued + model.busy))
        return max(self.wishes[-1], min(self.size, max(self.wishes)))


class Judoscale(Rival):
    """Steps up while the oldest job's age is above a range, and down after a spell below it."""

    high, jump, up_every, down_after = 0.5, 1, 30, 600
    grew_at, low_since = -math.inf, None

    def slots(self):
        now, age, high = self.model.now, self.model.oldest_wait, self.high * self.setup.target
        if age > high / 2 or self.low_since is None:
            self.low_since = now
        if age > high and now - self.grew_at >= self.up_every:
            self.grew_at = now
            return self.size + self.jump * self.setup.step
        if now - self.low_since >= self.down_after:
            self.low_since = now
            return self.size - self.setup.step
        return self.size


class Celery56(CeleryAutoscale):
    sizer = Celery56Sizer


def tuned(peer, **grid):
    """Its defaults, then each combination of the settings."""
    settings = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return [peer, *(type(peer.__name__, (peer,), {**each, "setting": each}) for each in settings)]


def settings(setup):
    quick = {
        "capped": [False],
        "every": [0],
        "window": [0, 300] if setup.startup > setup.target else [0],
    }
    lengths = [1, 2, 3, 5, 8, 12, 20]
    peers = {
        "KEDA": tuned(Keda, length=lengths, with_running=[False, True], **quick),
        "HPA on busy slots": tuned(BusyHpa, share=[0.15, 0.3, 0.45, 0.6, 0.8], **quick),
        "Dask": tuned(Dask, horizon=[s * setup.target for s in (0.1, 0.2, 0.35, 0.5, 0.7, 1, 1.4)]),
        "Judoscale": tuned(Judoscale, high=[0.05, 0.25], jump=[3, 10, 40], down_after=[30, 600]),
        "Formula": tuned(Formula, horizon=[1 / 8, 1 / 5, 1 / 4, 1 / 3, 1 / 2]),
    }
    stock = {"Celery 5.6": [Celery56], "Celery 5.7": [CeleryAutoscale]}
    return peers if setup.replica_concurrency else {**peers, **stock}
