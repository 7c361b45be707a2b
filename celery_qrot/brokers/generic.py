"""Any kombu transport gives at least a queue's length."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from ..planning.backlog import Lane, Message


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

    def hold_limit(self, declared: Any) -> float:
        """How long a worker may hold one of this queue's messages before the broker objects."""
        return getattr(self.channel, "visibility_timeout", None) or math.inf

    def abandoned(self, queues: Collection[str]) -> dict[str, list[Message]]:
        """What dead workers held, for queues that have no other. `eta` is when it is restored."""
        return {}

    def lane(self, queue: str) -> Lane:
        # The public way, a passive declare, creates the queue on several transports.
        return Lane(queue, self.channel._size(queue))
