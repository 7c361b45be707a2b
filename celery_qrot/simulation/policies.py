"""The policies that `qrot_simulate` compares."""

import math
from collections import defaultdict
from collections.abc import Sequence

from ..background import Inline
from ..config import Config
from ..durations.estimates import DurationEstimates
from ..planning import foresight
from ..planning.sizing import Grant, Sizer
from ..pool_plan import Controls
from ..scalers.replicas import Replicas
from ..state import PoolState
from ..tick import Outcome, Tick
from .cluster import ModelCluster, ModelPlatform
from .model import Model
from .setup import Setup
from .traces import Job

POOL = "model"
KEEPALIVE = 30  # Celery's.


class Policy:
    """Acts on a model at each tick. Rivals' workers do not prefetch, which is in their favour."""

    sizer: type[Sizer] = Sizer
    prefetch = False

    def __init__(self, jobs: Sequence[Job], setup: Setup) -> None:
        self.setup = setup
        self.model = Model(jobs, setup, self.sizer, self.prefetch)

    def tick(self) -> None:
        raise NotImplementedError

    def may_sleep_until(self) -> float:
        """After an hour without work, ticks that would change nothing are skipped."""
        return math.inf


class Qrot(Policy):
    """The real tick, and the worker's real sizing rule."""

    prefetch = True

    def __init__(self, jobs: Sequence[Job], setup: Setup) -> None:
        super().__init__(jobs, setup)
        self.cluster = cluster = ModelCluster(self.model)
        config = config_for(setup, cluster.queues)
        replicas = Replicas(lambda: ModelPlatform(self.model), Inline("platform"))
        scalers = {POOL: replicas} if setup.replica_concurrency else {}
        self.real = Tick(
            config,
            cluster,
            scalers,
            DurationEstimates(config),
            interval=setup.interval,
            clock=cluster.clock,
        )
        self.last: Outcome | None = None

    def tick(self) -> None:
        states = {POOL: self.last.state if self.last else PoolState()}
        [self.last] = self.real.scale(self.real.observe(states), states, {POOL: Controls()})
        if self.last.error:
            raise RuntimeError(self.last.error)

    def may_sleep_until(self) -> float:
        if not (self.last and (plan := self.last.planned) and self.setup.replica_concurrency):
            return math.inf
        if plan.capacity.paid > plan.limits.minimum:
            return self.model.now
        learned, calendar = plan.state.planner.foresight, self.cluster.calendar(0)
        starts = [
            each.at - each.margin for each in foresight.expected(learned, plan.limits, calendar)
        ]
        left = min(starts, default=math.inf) - self.cluster.clock() - 3 * plan.limits.reaction
        return self.model.now + left


class Rival(Policy):
    """Chooses a number of slots. A replica that it removes finishes its jobs first."""

    def __init__(self, jobs: Sequence[Job], setup: Setup) -> None:
        super().__init__(jobs, setup)
        self.estimates = DurationEstimates(config_for(setup, ["celery"]))
        self.size = 0
        self._resize(setup.minimum)

    def slots(self) -> int:
        raise NotImplementedError

    def tick(self) -> None:
        runs = defaultdict(list)
        for worker in self.model.workers:
            for job, seconds in worker.finished:
                runs[job.task].append((seconds, 1.0))
            worker.received, worker.started, worker.finished = [], [], []
        for task, points in runs.items():
            self.estimates.learn(task, points)
        self._resize(self.slots())
        self.model.deliver()

    def mean(self, task: str) -> float:
        return self.estimates.estimate(task).mean

    def queued_work(self, queue: str) -> float:
        line = self.model.queues[queue]
        sample = [line[at] for at in range(0, len(line), len(line) // 100 + 1)]
        return sum(self.mean(job.task) for job in sample) * len(line) / (len(sample) or 1)

    def _resize(self, slots: int) -> None:
        model, setup = self.model, self.setup
        units = min(math.ceil(max(setup.minimum, slots) / setup.step), setup.maximum // setup.step)
        self.size = units * setup.step
        if not setup.replica_concurrency:
            for number, worker in enumerate(model.workers):
                share = max(1, (units + number) // len(model.workers))
                model.steer(worker, Grant(share, share, share))
            return
        # Those that have not started go first, then the idlest; and come back in reverse.
        ranked = sorted(model.workers, key=lambda w: (w.draining, not w.up, -len(w.running)))
        for number, worker in enumerate(ranked):
            model.retire(worker, number >= units)
        for _ in range(units - len(ranked)):
            model.launch_replica()


class Formula(Rival):
    """The plain rule of thumb, applied afresh at each tick."""

    horizon = 1.0  # In targets.

    def slots(self) -> int:
        slots = sum(self.queued_work(q) / self.setup.target_for(q) for q in self.model.queues)
        return math.ceil(slots / self.horizon - 1e-6)


class Celery56Sizer(Sizer):
    """`--autoscale`: a process for each task in hand, shrinking only some time after it last grew.
    It looks when a task comes, and on a timer."""

    restarts_on_any_task = False

    def __init__(self) -> None:
        super().__init__()
        self._size, self._kept_until, self._timer = 1, 0.0, -math.inf

    @property
    def next_shrink(self) -> float:
        return self._timer if self._size > 1 else math.inf

    def note(self, now: float, demand: int) -> None:
        came, self._demand = demand > self._demand, demand
        if demand > self._size or (came and self.restarts_on_any_task):
            self._size, self._kept_until = max(demand, self._size), now + KEEPALIVE
        elif (came or now >= self._timer) and now > self._kept_until:
            self._size = demand
        if now >= self._timer:
            self._timer = (now // KEEPALIVE + 1) * KEEPALIVE

    def size(self, now: float, least: int, most: int) -> int:
        return max(least, min(most, self._size))


class Celery57Sizer(Celery56Sizer):
    restarts_on_any_task = True


class CeleryAutoscale(Policy):
    """It resizes processes only, so on replicas it has all of them up."""

    sizer: type[Sizer] = Celery57Sizer

    def tick(self) -> None:
        for worker in self.model.workers:
            worker.received, worker.started, worker.finished = [], [], []
        if self.setup.replica_concurrency:
            ModelPlatform(self.model).scale(self.setup.maximum // self.setup.step, ())


def config_for(setup: Setup, queues: Sequence[str]) -> Config:
    pool = {
        "QUEUES": {queue: setup.target_for(queue) for queue in queues},
        "MIN_CONCURRENCY": setup.minimum,
        "MAX_CONCURRENCY": setup.maximum,
        "REPLICA_CONCURRENCY": setup.replica_concurrency,
        "SCALER": {"BACKEND": "model"} if setup.replica_concurrency else None,
    }
    durations = {"DEFAULT_DURATION": setup.default_duration, "TASK_DURATIONS": setup.task_durations}
    return Config.model_validate({"TARGET_WAIT": setup.target, "POOLS": {POOL: pool}, **durations})
