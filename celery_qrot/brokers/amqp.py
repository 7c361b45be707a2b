"""RabbitMQ gives only depth. Peeking marks messages redelivered, and can reorder or drop them."""

from typing import Any

from amqp.exceptions import NotFound

from ..planning.backlog import Lane
from .generic import Reader


class AmqpReader(Reader):
    @staticmethod
    def time_limits(connection: Any, seconds: float) -> dict[str, Any]:
        return {"read_timeout": seconds, "write_timeout": seconds}

    def lane(self, queue: str) -> Lane:
        try:
            return Lane(queue, self.channel.queue_declare(queue, passive=True).message_count)
        except NotFound:  # py-amqp reopens the channel that the broker closed.
            return Lane(queue, 0)
