"""Any kombu transport gives at least a queue's length."""

from collections.abc import Sequence
from typing import Any

from ..planning.backlog import Lane


class Reader:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.channel = connection.channel()

    @staticmethod
    def time_limits(connection: Any, seconds: float) -> dict[str, Any]:
        """The transport options that keep a call from hanging."""
        return {}

    def read(self, queues: Sequence[str]) -> list[Lane]:
        return [self.lane(queue) for queue in queues]

    def lane(self, queue: str) -> Lane:
        # The public way, a passive declare, creates the queue on several transports.
        return Lane(queue, self.channel._size(queue))
