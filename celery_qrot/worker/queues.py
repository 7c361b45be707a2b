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
            queues = sorted(served(consumer), key=lambda queue: -_fit(queue, *route))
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
