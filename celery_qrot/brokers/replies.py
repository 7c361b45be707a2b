"""The queue that workers answer on."""

import time
from contextlib import suppress
from typing import Any

from kombu import Consumer
from kombu.serialization import prepare_accept_content
from pydantic_core import from_json
from redis import Redis

Reply = tuple[str, dict[str, Any]]  # The ticket that it answers, and its body by worker.
POLL_EVERY = 0.005


class Replies:
    def __init__(self, connection: Any, queue: Any, accept: Any) -> None:
        self.connection, self.channel = connection, connection.channel()
        self.queue, self.accept = queue(self.channel), prepare_accept_content(accept)
        transport = connection.transport
        # How long a polled transport may take to notice a message.
        self.delay = 0 if transport.implements.asynchronous else transport.polling_interval or 0

    def take(self, seconds: float) -> list[Reply]:
        """What has come, waiting up to `seconds` for the first."""
        raise NotImplementedError

    def delete(self) -> None:
        self.queue.delete()


class ConsumedReplies(Replies):
    def __init__(self, connection: Any, queue: Any, accept: Any) -> None:
        super().__init__(connection, queue, accept)
        self._inbox: list[Reply] = []
        self._consumer = Consumer(
            self.channel,
            [self.queue],
            no_ack=True,
            accept=accept,
            callbacks=[lambda body, message: self._inbox.append((message.headers["ticket"], body))],
        )
        self._consumer.consume()

    def take(self, seconds: float) -> list[Reply]:
        deadline = time.monotonic() + seconds
        with suppress(TimeoutError):
            while not self._inbox and (left := deadline - time.monotonic()) > 0:
                self.connection.drain_events(timeout=left)
        batch, self._inbox = self._inbox, []
        return batch

    def delete(self) -> None:
        with suppress(Exception):
            self._consumer.cancel()
        super().delete()


class RedisReplies(Replies):
    """kombu would make a round trip for each reply. This takes all that have come in one."""

    def __init__(self, connection: Any, queue: Any, accept: Any) -> None:
        super().__init__(connection, queue, accept)
        self._client = Redis(connection_pool=self.channel.pool)
        self._key = self.channel.global_keyprefix + self.queue.name

    def take(self, seconds: float) -> list[Reply]:
        deadline = time.monotonic() + seconds
        while True:
            transaction: Any = self._client.pipeline()
            stored, _ = transaction.lrange(self._key, 0, -1).delete(self._key).execute()
            if stored or time.monotonic() >= deadline:
                return [self._decode(raw) for raw in reversed(stored)]
            time.sleep(POLL_EVERY)

    def _decode(self, raw: bytes) -> Reply:
        message = self.channel.Message(from_json(raw), channel=self.channel, accept=self.accept)
        return message.headers["ticket"], message.decode()


def replies_class(connection: Any) -> type[Replies]:
    return RedisReplies if connection.transport.driver_type == "redis" else ConsumedReplies
