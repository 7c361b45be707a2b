"""What a worker takes from the broker: how much, and whether any at all."""

import math
import time
from typing import Any

from celery.utils.quorum_queues import detect_quorum_queues
from celery.worker import state

from .held import scheduled
from .queues import survives_without_consumers

STOCK_STRATEGY = "celery.worker.strategy:default"


class Intake:
    def __init__(self, worker: Any) -> None:
        self.most_in_hand = math.inf  # Only brokers that are polled can be held to this.
        self.stuck = False  # It has given tasks back, and has no free slot yet.
        self._worker = worker
        self._drain_until = 0.0
        self._tasks: Any = None  # Celery makes a new consumer with each connection.
        self._paused = self._cancelled = self._own_buffers = False
        self._fixed_at: int | None = None
        self._count = 0

    @property
    def draining(self) -> bool:
        return time.monotonic() < self._drain_until

    @property
    def stopped(self) -> bool:
        """Whether no more tasks can come, except on queues that are this worker's alone."""
        tasks = self._tasks
        if not self._paused or not tasks or tasks is not self._worker.consumer.task_consumer:
            return False
        if hasattr(tasks.channel, "qos"):
            return not getattr(tasks.channel, "_in_poll", None)  # Redis may still answer a pop.
        return not self._cancellable()

    def drain(self, seconds: float) -> None:
        """It lasts only as long as ticks renew it, so a dead beat leaves no worker idle."""
        self._drain_until = time.monotonic() + seconds
        self.reconcile()

    def reconcile(self) -> None:
        consumer = self._worker.consumer
        if not consumer.qos or not consumer.task_consumer:
            return
        if consumer.task_consumer is not self._tasks:
            self._on_new_connection(consumer)
        self._paused = self.draining or self.stuck
        pushed = not hasattr(self._tasks.channel, "qos")
        if pushed and (self._cancellable() if self._paused else self._cancelled):
            consumer.call_soon(self._switch)  # Only the consumer's loop may use its connection.

    def follow(self, slots: int, ceiling: int) -> None:
        """Prefetch for `slots`, and for the tasks that are held but cannot run yet."""
        consumer = self._worker.consumer
        self._worker.max_concurrency = slots  # worker_disable_prefetch reads it.
        multiplier = consumer.prefetch_multiplier
        if not multiplier or not self._tasks or consumer.task_consumer is not self._tasks:
            return  # Unlimited by the user's choice, or not connected.
        count = ceiling * multiplier
        # A fixed prefetch changes only by consuming afresh, which takes a whole new batch.
        if self._fixed_at is None and not self._own_buffers:
            limited = sum(len(b.contents) for b in consumer.task_buckets.values() if b)
            count = min(count, max(1, slots) * multiplier + limited)
        if count == self._count:
            return
        # Celery itself adds one for each task that is held for its ETA.
        etas = max(0, consumer.qos.value - self._count) if self._count else len(scheduled(consumer))
        consumer.initial_prefetch_count = self._count = count
        consumer._maximum_prefetch_restored = True  # Or a reconnect's slow start overwrites ours.
        limit = getattr(consumer.qos, "max_prefetch", None) or math.inf
        consumer.qos.value = max(count, min(limit, count + etas))
        if self._fixed_at is not None and count > self._fixed_at:
            self._fixed_at = count
            consumer.call_soon(self._consume_afresh)

    def _on_new_connection(self, consumer: Any) -> None:
        self._tasks, self._count = consumer.task_consumer, 0
        self._cancelled = self.stuck = False
        self._fixed_at = consumer.initial_prefetch_count if _is_fixed(consumer) else None
        # Such as celery-batches, which waits until it has a buffer full.
        self._own_buffers = any(t.Strategy != STOCK_STRATEGY for t in consumer.app.tasks.values())
        if hasattr(self._tasks.channel, "qos"):
            self._guard_polling(self._tasks.channel)

    def _guard_polling(self, channel: Any) -> None:
        allowed, in_hand = channel.qos.can_consume, state.reserved_requests.data

        def has_room() -> bool:
            return len(in_hand) < self.most_in_hand and not self._paused

        if pop := getattr(channel, "_brpop_start", None):
            channel._brpop_start = lambda *timeout: has_room() and pop(*timeout)
            # kombu reads a pop's answer only if this is true. Unread, its task would be nowhere.
            channel.qos.can_consume = lambda: channel._in_poll or allowed()
        else:
            channel.qos.can_consume = lambda: has_room() and allowed()

    def _cancellable(self) -> list[str]:
        active = self._tasks._active_tags
        return [
            q.name for q in self._tasks.queues if q.name in active and survives_without_consumers(q)
        ]

    def _switch(self) -> None:
        if self._tasks is not self._worker.consumer.task_consumer:
            return
        if self._paused:
            for queue in self._cancellable():
                self._tasks.channel.basic_cancel(self._tasks._active_tags.pop(queue))
        else:
            self._tasks.consume()
        self._cancelled = self._paused

    def _consume_afresh(self) -> None:
        """The new consumers start first, or RabbitMQ would delete auto-delete queues."""
        self._worker.consumer.qos.update()
        old = list(self._tasks._active_tags.values())
        self._tasks._active_tags.clear()
        self._tasks.consume()
        for tag in old:
            self._tasks.channel.basic_cancel(tag)


def _is_fixed(consumer: Any) -> bool:
    """RabbitMQ 4 and quorum queues fix prefetch when a consumer starts."""
    connection = consumer.connection
    return connection.transport.driver_type == "amqp" and (
        connection.qos_semantics_matches_spec or detect_quorum_queues(consumer.app, "amqp")[0]
    )
