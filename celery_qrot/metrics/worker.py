"""What each worker serves at /metrics."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    start_http_server,
)

from .tracer import trace

logger = logging.getLogger(__name__)

PORTS_TRIED = 16
BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class WorkerMetrics(CollectorRegistry):
    def __init__(self, busy: Callable[[], int], slots: Callable[[], int]) -> None:
        super().__init__()
        by_task, by_queue = ["task", "queue"], ["queue"]
        worked = Counter(
            "qrot_task_worked_seconds", "Seconds worked so far.", by_task, registry=self
        )
        ended = Counter("qrot_tasks_finished", "Tasks ended.", [*by_task, "outcome"], registry=self)
        # By queue alone: a histogram for each task name would be most of the series.
        waits = Histogram(
            "qrot_task_wait_seconds",
            "Wait before starting.",
            by_queue,
            registry=self,
            buckets=BUCKETS,
        )
        durations = Histogram(
            "qrot_task_duration_seconds", "Run time.", by_queue, registry=self, buckets=BUCKETS
        )
        Gauge("qrot_worker_busy_slots", "Tasks running.", registry=self).set_function(busy)
        Gauge("qrot_worker_slots", "Processes or greenlets.", registry=self).set_function(slots)
        self._ended = cache(ended.labels)

        @cache
        def seconds_worked(task: str, queue: str) -> Counter:
            self._ended(task, queue, "lost")  # From 0, or `increase` would miss the first loss.
            return worked.labels(task, queue)

        self._worked = seconds_worked
        self._waits, self._durations = cache(waits.labels), cache(durations.labels)

    def started(self, task: str, queue: str, wait: float) -> None:
        trace(self._worked(task, queue)).__enter__()
        self._waits(queue).observe(wait)

    def finished(self, task: str, queue: str, seconds: float, outcome: str) -> None:
        trace(self._worked(task, queue)).__exit__()
        self._ended(task, queue, outcome).inc()
        self._durations(queue).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        for metric in super().collect():
            metric.samples = [s for s in metric.samples if not s.name.endswith("_created")]
            yield metric

    def serve(self, host: str, first_port: int) -> int | None:
        """Listen on the first free port, so that workers on one host each get their own."""
        for port in range(first_port, min(first_port + PORTS_TRIED, 65536)):
            try:
                server, _ = start_http_server(port, host, self)
            except OSError:
                continue
            # A child that outlived a killed worker would keep the port.
            os.register_at_fork(after_in_child=server.socket.close)
            logger.info("Serving metrics on %s:%s.", host, port)
            return port
        logger.warning(
            "No metrics from this worker: cannot listen on %s from port %s.", host, first_port
        )
        return None
