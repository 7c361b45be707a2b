"""The plugin's state in one worker, and the report that it makes of it."""

import logging
import os
import socket
import time
import uuid
from typing import Any

from ..config import Config
from ..metrics.worker import WorkerMetrics
from ..text import describe
from . import queues, returning
from .autoscaler import SteerableAutoscaler
from .held import held_tasks, rate_limits
from .intake import Intake
from .pools import PreforkResizer
from .report import PROTOCOL, Machine, Project, Report
from .timing import TaskTimer

logger = logging.getLogger(__name__)

RECONCILE_EVERY = 0.1
ETA_CLEARANCE = 120  # A task due sooner than this could start during the shutdown.


class Agent:
    def __init__(
        self, worker: Any, config: Config, project: Project, pool_type: str, fixed_because: str
    ) -> None:
        self.worker = worker
        self.timer = TaskTimer(config)
        self.intake = Intake(worker)
        self.boot = uuid.uuid4().hex[:12]
        self._config, self._project = config, project
        self._pool_type, self._fixed_because = pool_type, fixed_because
        self._metrics_port: int | None = None
        self._ready_at = time.monotonic()
        self._complaint = ""

    @property
    def autoscaler(self) -> SteerableAutoscaler | None:
        scaler = self.worker.autoscaler
        ours = isinstance(scaler, SteerableAutoscaler) and scaler.attached and not scaler.broken
        return scaler if ours else None

    def reconcile(self) -> None:
        try:
            self.timer.summarise()
            if self.autoscaler:
                self.autoscaler.reconcile()
            self.intake.reconcile()
            if self.intake.stopped:  # Any sooner, and the tasks would come straight back.
                returning.give_back(self.worker)
        except Exception as error:  # Most likely a lost connection, which Celery will mend.
            if self._complaint != (complaint := describe(error)):
                logger.warning("celery-qrot could not adjust this worker (%s).", complaint)
            self._complaint = complaint

    def reconcile_for_ever(self) -> None:
        """In place of an event loop. Children die with the thread that forked them."""
        while True:
            time.sleep(RECONCILE_EVERY)
            if self.autoscaler and self.worker.pool.active:
                self.autoscaler.maybe_scale()
            self.reconcile()

    def on_ready(self, **_: Any) -> None:
        self._ready_at = time.monotonic()
        if port := self._config.worker_metrics_port:
            self.timer.metrics = WorkerMetrics(lambda: len(self.timer.running()), self._live)
            self._metrics_port = self.timer.metrics.serve(self._config.worker_metrics_host, port)

    def report(self, pages_seen: dict[str, int]) -> Report:
        consumer, scaler = self.worker.consumer, self.autoscaler
        tallies = self.timer.tallies(after=pages_seen.get(self.boot, 0))
        # In this order a task that starts meanwhile is seen twice rather than not at all.
        stopped, held, running = self.intake.stopped, held_tasks(consumer), self.timer.running()
        size = scaler.size if scaler else self._live()
        ceiling = scaler.max_concurrency if scaler else self.worker.max_concurrency or size
        grant = scaler.grant if scaler else None
        in_pool = len(getattr(getattr(self.worker.pool, "_pool", None), "_cache", ()))
        idle = not (running or in_pool) and all(tasks.waited < -ETA_CLEARANCE for tasks in held)
        return Report(
            protocol=PROTOCOL,
            name=consumer.hostname,
            boot=self.boot,
            project=self._project,
            dry_run=self._config.dry_run,
            replica=os.environ.get("QROT_REPLICA")
            or os.environ.get("DYNO")
            or socket.gethostname(),
            clock=time.time(),
            uptime=time.monotonic() - self._ready_at,
            pool_type=self._pool_type,
            queues=sorted(queue.name for queue in queues.served(consumer)),
            direct_queue=queues.direct(consumer),
            queue_order=queues.strict_order(consumer),
            size=size,
            live=self._live(),
            floor=scaler.floor if scaler else ceiling,
            ceiling=ceiling,
            allowance=grant.allowance if grant else ceiling,
            limit=grant.limit if grant else ceiling,
            fixed_because="" if scaler else self._fixed_because or self.worker.autoscaler.broken,
            startup=scaler.resizer.forker.startup if scaler and scaler.resizer.forker else 0.0,
            machine=_machine(scaler) if scaler else Machine(),
            prefetch_multiplier=consumer.prefetch_multiplier,
            gives_back=bool(scaler and isinstance(scaler.resizer, PreforkResizer)),
            steered_by=scaler.steered_by if scaler else "",
            draining=self.intake.draining,
            drained=self.intake.draining and stopped and idle,
            cannot_drain=queues.why_not_drainable(consumer),
            metrics_port=self._metrics_port,
            running=running,
            held=held,
            rate_limits=rate_limits(consumer),
            page=self.timer.page,
            tallies=tallies,
        )

    def _live(self) -> int:
        if not (scaler := self.autoscaler):
            return self.worker.pool.num_processes
        return scaler.resizer.live()


def _machine(scaler: SteerableAutoscaler) -> Machine:
    steering = scaler.steering
    return Machine(
        cores=steering.cores.count,
        slowdown=steering.cores.slowdown,
        child_bytes=steering.memory.child_bytes,
        held_back_by=steering.held_back_by if scaler.grant else None,
        bearable=min(steering.bearable, scaler.max_concurrency),
    )
