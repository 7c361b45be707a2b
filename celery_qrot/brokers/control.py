"""Remote control with a deadline.

Celery's own client waits out its whole timeout, restarts it at each reply, publishes on a
connection without time limits, and leaves a new reply queue behind after each failure. This one
sends the same messages and keeps one reply queue.
"""

import re
import time
import uuid
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kombu import Producer, Queue

from .link import Link
from .replies import Replies, replies_class

REPLY_TIMEOUT = 1.0
LINGER = 0.03  # For workers that we do not know of yet.
REPLY_QUEUE_EXPIRES = 600


class Command(NamedTuple):
    name: str
    arguments: Mapping[str, Any]
    nodes: Collection[str]


def has_control(app: Any, connection: Any) -> bool:
    return (
        app.conf.worker_enable_remote_control
        and connection.transport.driver_type != "sqs"
        and connection.supports_exchange_type("fanout")
    )


class Control(Link):
    def __init__(self, app: Any) -> None:
        super().__init__(app)
        self._key = _new_key()
        self._replies: Replies | None = None

    def ask(
        self,
        command: str,
        arguments: Mapping[str, Any],
        expected: Collection[str] = (),
        ignored: Collection[str] = (),
    ) -> list[tuple[str, Any]]:
        """Each worker's name and reply. Returns as soon as the expected workers have answered."""
        anyone = self._replies is None
        inbox, ticket = self._listen(), uuid.uuid4().hex
        reply_to = {"exchange": self._mailbox.reply_exchange.name, "routing_key": self._key}
        request = {"ticket": ticket, "reply_to": reply_to}
        if ignored:
            request |= {"matcher": "pcre", "pattern": f"(?!({'|'.join(map(re.escape, ignored))})$)"}
        self._publish(command, arguments, request)

        awaited = Counter(name for name in expected if name not in ignored)
        replies: list[tuple[str, Any]] = []
        answered: set[str] = set()
        deadline = time.monotonic() + REPLY_TIMEOUT + inbox.delay
        last_call = deadline + 2 * REPLY_TIMEOUT
        while time.monotonic() < last_call:
            # Past the deadline, go on only while replies keep coming.
            left = deadline - time.monotonic() if awaited or anyone else 0.0
            if not (batch := inbox.take(max(left, LINGER + inbox.delay))):
                break
            for answers, body in batch:
                for name, reply in body.items():
                    if answers == ticket:
                        replies.append((name, reply))
                        answered.add(name)
                        awaited[name] -= 1
                    elif name not in answered and name not in ignored:
                        awaited[name] = max(1, awaited[name])  # Too late last time, but alive.
                    if awaited[name] <= 0:
                        del awaited[name]
        if not replies:
            # Under an alarm RabbitMQ takes the question in silence. This call then times out.
            inbox.queue.declare()
        return replies

    def tell(self, command: Command) -> None:
        if command.nodes:  # No destination would mean every worker.
            self._publish(command.name, command.arguments, {"destination": sorted(command.nodes)})

    def close(self, politely: bool = True) -> None:
        inbox, self._replies = self._replies, None
        if inbox and politely:
            with suppress(Exception):
                inbox.delete()
        if self.connected and self._connection.transport.driver_type == "amqp":
            self._key = _new_key()  # A connection that died unnoticed still owns the old queue.
        super().close(politely)

    @property
    def _mailbox(self) -> Any:
        return self.app.control.mailbox

    def _listen(self) -> Replies:
        if not self._replies:
            exchange = self._mailbox.reply_exchange
            queue = Queue(
                f"{self._key}.{exchange.name}",
                exchange,
                routing_key=self._key,
                durable=False,
                exclusive=True,
                auto_delete=True,
                expires=REPLY_QUEUE_EXPIRES,
            )
            kind = replies_class(self.connection)
            self._replies = kind(self.connection, queue, self._mailbox.accept)
        self._replies.queue.declare()  # Renews its expiry.
        return self._replies

    def _publish(self, command: str, arguments: Mapping[str, Any], more: Mapping[str, Any]) -> None:
        Producer(self.connection.default_channel, self._mailbox.exchange).publish(
            {"method": command, "arguments": dict(arguments), "destination": None, **more},
            serializer=self._mailbox.serializer,
            headers={"clock": 0, "expires": 0},
        )


def _new_key() -> str:
    return f"qrot-{uuid.uuid4().hex[:12]}"
