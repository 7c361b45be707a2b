"""Which queues a worker serves, and which of them a message came from."""

from collections.abc import Callable
from typing import Any

from celery.utils.nodenames import worker_direct
from kombu.common import Broadcast
from kombu.transport.virtual.exchange import TopicExchange


def served(consumer: Any) -> list[Any]:
    """Leaves out the queues that are one worker's alone, which would put it in its own pool."""
    direct = worker_direct(consumer.hostname).name
    queues = consumer.task_consumer.queues if consumer.task_consumer else []
    return [q for q in queues if q.name != direct and not isinstance(q, Broadcast)]


def direct(consumer: Any) -> str:
    return worker_direct(consumer.hostname).name if consumer.app.conf.worker_direct else ""


def strict_order(consumer: Any) -> list[str]:
    """Under Redis's `queue_order_strategy`, the order in which it tries its queues."""
    channel: Any = consumer.task_consumer and consumer.task_consumer.channel
    if getattr(channel, "queue_order_strategy", None) not in ("priority", "sorted"):
        return []
    return list(channel._queue_cycle.consume(len(channel.active_queues)))


def survives_without_consumers(queue: Any) -> bool:
    expires = queue.expires or "x-expires" in (queue.queue_arguments or {})
    return not (queue.auto_delete or queue.exclusive or expires)


def why_not_drainable(consumer: Any) -> str:
    on_rabbitmq = consumer.connection and consumer.connection.transport.driver_type == "amqp"
    for queue in served(consumer) if on_rabbitmq else ():
        if not survives_without_consumers(queue):
            return f"RabbitMQ deletes queue {queue.name}, and its tasks, when its consumers stop"
    return ""


def queue_finder(consumer: Any) -> Callable[[Any], str]:
    """A delivery names its exchange and routing key, never its queue."""
    routes: dict[tuple[str, str], str] = {}

    def find(request: Any) -> str:
        info = request.delivery_info
        route = info["exchange"], info["routing_key"]
        if not route[0]:
            return route[1] or ""
        if route not in routes:
            if len(routes) > 1000:
                routes.clear()
            queues = sorted(consumer.task_consumer.queues, key=lambda queue: -_fit(queue, *route))
            routes[route] = queues[0].name if queues else ""
        return routes[route]

    return find


def _fit(queue: Any, exchange: str, routing_key: str) -> int:
    fits = [0]
    for binding in (queue, *queue.bindings):
        if binding.exchange and binding.exchange.name == exchange:
            topics = TopicExchange(None)
            table = [topics.prepare_bind(queue.name, exchange, binding.routing_key or "", None)]
            fits.append(2 if topics.lookup(table, exchange, routing_key or "", None) else 1)
    return max(fits)
