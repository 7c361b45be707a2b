"""RabbitMQ gives only depth. Peeking marks messages redelivered, and can reorder or drop them."""

from typing import Any

from amqp.exceptions import NotFound

from ..planning.backlog import Lane
from .generic import Reader

CONSUMER_TIMEOUT = 1800  # RabbitMQ's default. A server's own cannot be read over AMQP.


class AmqpReader(Reader):
    @staticmethod
    def time_limits(connection: Any, seconds: float) -> dict[str, Any]:
        return {"read_timeout": seconds, "write_timeout": seconds}

    def hold_limit(self, declared: Any) -> float:
        arguments = getattr(declared, "queue_arguments", None) or {}
        return arguments.get("x-consumer-timeout", CONSUMER_TIMEOUT * 1000) / 1000

    def lane(self, queue: str) -> Lane:
        try:
            return Lane(queue, self.channel.queue_declare(queue, passive=True).message_count)
        except NotFound:  # py-amqp reopens the channel that the broker closed.
            return Lane(queue, 0)
