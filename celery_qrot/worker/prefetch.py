"""Keeping a worker's intake in step with its size."""

from typing import Any

from celery.utils.quorum_queues import detect_quorum_queues
from celery.worker import state

from .held import scheduled


class Prefetch:
    def __init__(self, worker: Any, only_for_free_slots: bool) -> None:
        self._worker = worker
        self._only_for_free_slots = only_for_free_slots
        self._qos: Any = None  # Celery makes a new one with each connection.
        self._fixed_at: int | None = None
        self._slots = 0

    def follow(self, slots: int, ceiling: int, recount: bool = False) -> None:
        consumer = self._worker.consumer
        if not consumer.qos or not consumer.task_consumer:
            return
        if consumer.qos is not self._qos:
            self._on_new_connection(consumer)
        elif slots == self._slots and not recount:
            return
        self._slots = self._worker.max_concurrency = slots  # worker_disable_prefetch reads it.
        if not consumer.prefetch_multiplier:
            return  # Unlimited, by the user's choice.
        # A fixed prefetch changes only by consuming afresh, which takes a whole new batch each
        # time. So it stays at the worker's ceiling, and rises only if that does.
        count = max(1, slots if self._fixed_at is None else ceiling) * consumer.prefetch_multiplier
        consumer.initial_prefetch_count = count
        consumer._maximum_prefetch_restored = True  # Or a reconnect's slow start overwrites ours.
        limit = getattr(consumer.qos, "max_prefetch", None) or float("inf")
        consumer.qos.value = max(count, min(limit, count + len(scheduled(consumer))))
        if self._fixed_at is not None and count > self._fixed_at:
            self._fixed_at = count
            consumer.call_soon(_consume_afresh, consumer)

    def _on_new_connection(self, consumer: Any) -> None:
        self._qos = consumer.qos
        self._fixed_at = consumer.initial_prefetch_count if _is_fixed(consumer) else None
        intake = getattr(consumer.task_consumer.channel, "qos", None)
        if self._only_for_free_slots and intake:
            allowed = intake.can_consume
            intake.can_consume = lambda: (
                len(state.reserved_requests) < self._worker.pool.num_processes and allowed()
            )


def _is_fixed(consumer: Any) -> bool:
    """RabbitMQ 4 and quorum queues fix prefetch when a consumer starts."""
    connection = consumer.connection
    return connection.transport.driver_type == "amqp" and (
        connection.qos_semantics_matches_spec or detect_quorum_queues(consumer.app, "amqp")[0]
    )


def _consume_afresh(consumer: Any) -> None:
    # Unacknowledged messages stay with the channel, so none is redelivered.
    consumer.qos.update()
    consumer.task_consumer.cancel()
    consumer.task_consumer.consume()
