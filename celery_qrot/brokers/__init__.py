"""Reading queues without changing them, and talking to workers, through kombu."""

from collections.abc import Collection
from typing import Any

from ..planning.backlog import Lane, Message
from .generic import Reader
from .link import Link, reader_class


class Queues(Link):
    """It never publishes: under a memory or disk alarm, RabbitMQ blocks connections that do."""

    _reader: Reader | None = None

    @property
    def shows_running(self) -> bool:
        """SQS counts a task as in flight until it is acknowledged."""
        return self.connection.transport.driver_type == "sqs" and self.app.conf.task_acks_late

    def read(self, queues: Collection[str]) -> list[Lane]:
        return self._open().read(sorted(queues))

    def abandoned(self, queues: Collection[str]) -> dict[str, list[Message]]:
        return self._open().abandoned(queues) if queues else {}

    def hold_limit(self, queue: str) -> float:
        return self._open().hold_limit(self.app.amqp.queues.get(queue))

    def close(self, politely: bool = True) -> None:
        self._reader = None
        super().close(politely)

    def _open(self) -> Any:
        self._reader = self._reader or reader_class(self.connection)(self.connection)
        return self._reader
