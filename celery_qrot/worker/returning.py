"""Giving prefetched tasks back to the broker, in order, for other workers to start."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from celery.worker import state
from kombu.utils.json import dumps

from .. import stamp
from .queues import served, survives_without_consumers


def waiting_for_a_slot(worker: Any) -> deque[Any]:
    """Entries of the semaphore that guards the prefork pool, oldest first."""
    return worker.semaphore._waiting if getattr(worker, "semaphore", None) else deque()


def request_of(entry: Any) -> Any:
    return entry[1][0]


def is_free(worker: Any) -> bool:
    """Whether giving back leaves no trace, as on Redis. RabbitMQ marks the message."""
    return worker.consumer.connection.transport.driver_type == "redis"


def give_back(worker: Any) -> None:
    consumer, waiting = worker.consumer, waiting_for_a_slot(worker)
    if not waiting or not consumer.task_consumer:
        return
    # A rate-limited task has already had its turn, and would have to wait for another.
    requests = [r for r in map(request_of, waiting) if not consumer.task_buckets.get(r.type)]
    driver = consumer.connection.transport.driver_type
    send = {"redis": _to_redis, "amqp": _to_rabbitmq}.get(driver)
    if returned := set(send(consumer, requests) if send else ()):
        kept = [entry for entry in waiting if request_of(entry) not in returned]
        waiting.clear()
        waiting.extend(kept)
        for request in returned:
            request.acknowledged = True
            state.task_ready(request)


def _to_redis(consumer: Any, requests: Sequence[Any]) -> list[Any]:
    """kombu's own requeue goes to the back of the line, in every queue that the route matches."""
    channel, returned = consumer.task_consumer.channel, []
    # Past the visibility timeout another worker may restore a message, and it would run twice.
    oldest = time.monotonic() - channel.visibility_timeout / 2
    with channel.conn_or_acquire() as client, client.pipeline() as transaction:
        for request in reversed(requests):
            message, route = request.message, request.message.delivery_info
            exchange = route["exchange"]
            if request.qrot_received_at < oldest or channel.typeof(exchange).type == "fanout":
                continue
            if len(queues := list(channel._lookup(exchange, route["routing_key"]))) == 1:
                raw = {**message._raw, "headers": {**message._raw["headers"], stamp.RETURNED: True}}
                priority = channel._get_message_priority(raw, reverse=False)
                channel.qos._remove_from_indices(message.delivery_tag, transaction)
                transaction.rpush(channel._q_for_pri(queues[0], priority), dumps(raw))
                returned.append(request)
        transaction.execute()
    for request in returned:
        channel.qos._quick_ack(request.message.delivery_tag)
    return returned


def _to_rabbitmq(consumer: Any, requests: Sequence[Any]) -> list[Any]:
    """A quorum queue counts each return, and drops a message at its delivery limit. So there a
    message goes back only once, and only if that leaves it a further try."""
    queues = {
        queue.name
        for queue in served(consumer)
        if survives_without_consumers(queue)
        and not 0 <= (queue.queue_arguments or {}).get("x-delivery-limit", -1) < 2
    }
    returned = [
        request
        for request in requests
        if request.qrot_key[1] in queues
        and request.message.channel is consumer.task_consumer.channel
        and not (request.message.headers or {}).get("x-delivery-count")
    ]
    for request in returned:
        request.message.reject(requeue=True)
    return returned
