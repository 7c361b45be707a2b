"""The plugin's state in one worker, and the report that it makes of it."""

import os
import socket
import time
import uuid
from typing import Any

from ..conf import Config
from ..metrics.worker import WorkerMetrics
from .autoscaler import SteerableAutoscaler
from .drain import Drain
from .held import held_tasks, rate_limits
from .ledger import Ledger
from .queues import served
from .report import Report

ETA_CLEARANCE = 120  # A task due sooner than this could start during the shutdown.


class Agent:
    def __init__(self, worker: Any, conf: Config, pool_type: str, fixed_because: str) -> None:
        self.worker = worker
        self.ledger = Ledger(conf)
        self.drain = Drain(worker)
        self._conf = conf
        self._pool_type = pool_type
        self._fixed_because = fixed_because
        self._boot = uuid.uuid4().hex[:12]
        self._metrics_port: int | None = None
        self._ready_at = time.monotonic()

    @property
    def autoscaler(self) -> SteerableAutoscaler | None:
        ours = isinstance(self.worker.autoscaler, SteerableAutoscaler)
        return self.worker.autoscaler if ours and not self.worker.autoscaler.broken else None

    def reconcile(self) -> None:
        self.drain.reconcile()
        if self.autoscaler:
            self.autoscaler.reconcile()

    def on_ready(self, **_: Any) -> None:
        self._ready_at = time.monotonic()
        if port := self._conf.worker_metrics_port:
            self.ledger.metrics = WorkerMetrics(lambda: len(self.ledger.running()), self._live)
            self._metrics_port = self.ledger.metrics.serve(self._conf.worker_metrics_host, port)

    def report(self, pages_seen: dict[str, int]) -> Report:
        consumer, scaler = self.worker.consumer, self.autoscaler
        tallies = self.ledger.tallies(after=pages_seen.get(self._boot, 0))
        # In this order a task that starts meanwhile is seen twice rather than not at all.
        held, running = held_tasks(consumer), self.ledger.running()
        size = scaler.size if scaler else self._live()
        idle = not running and all(tasks.waited < -ETA_CLEARANCE for tasks in held)
        return Report(
            name=consumer.hostname,
            boot=self._boot,
            replica=os.environ.get("QROT_REPLICA")
            or os.environ.get("DYNO")
            or socket.gethostname(),
            clock=time.time(),
            uptime=time.monotonic() - self._ready_at,
            pool_type=self._pool_type,
            queues=sorted(queue.name for queue in served(consumer)),
            size=size,
            live=self._live(),
            floor=scaler.floor if scaler else size,
            ceiling=scaler.max_concurrency if scaler else size,
            fixed_because="" if scaler else self._fixed_because or self.worker.autoscaler.broken,
            startup=scaler.startup if scaler else 0.0,
            prefetch_multiplier=consumer.prefetch_multiplier,
            steered_by=scaler.steered_by if scaler else "",
            draining=self.drain.wanted,
            drained=self.drain.in_force and idle,
            metrics_port=self._metrics_port,
            running=running,
            held=held,
            rate_limits=rate_limits(consumer),
            page=self.ledger.page,
            tallies=tallies,
        )

    def _live(self) -> int:
        if self.autoscaler and self.autoscaler.resizer:
            return self.autoscaler.resizer.ready()
        return self.worker.pool.num_processes
