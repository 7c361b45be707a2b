"""Stopping a worker's intake so that its replica can be removed."""

import time
from typing import Any


class Drain:
    """It lasts only as long as ticks renew it, so a dead beat leaves no worker idle."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._until = 0.0
        self._cancelled: Any = None  # A reconnect makes a new task consumer, which consumes again.

    @property
    def wanted(self) -> bool:
        return time.monotonic() < self._until

    @property
    def in_force(self) -> bool:
        return self.wanted and self._cancelled is self._worker.consumer.task_consumer

    def renew(self, seconds: float) -> None:
        self._until = time.monotonic() + seconds
        self.reconcile()

    def reconcile(self) -> None:
        if not self.in_force and (self.wanted or self._cancelled):
            self._worker.consumer.call_soon(self._switch)  # Only the consumer's loop may do it.

    def _switch(self) -> None:
        tasks = self._worker.consumer.task_consumer
        if tasks and self.wanted:
            tasks.cancel()
        elif tasks:
            tasks.consume()
        self._cancelled = tasks if self.wanted else None
