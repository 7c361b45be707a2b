"""Remote control with a deadline.

Celery's own client waits out its whole timeout, restarts it at each reply, publishes on a
connection without time limits, and leaves a new reply queue behind after each failure. This one
sends the same messages and keeps one reply queue.
"""

import re
import time
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from kombu import Consumer, Producer, Queue

PATIENCE = 1.0
LINGER = 0.03  # For workers that we do not know of yet.
REPLY_QUEUE_EXPIRES = 600


class Control:
    def __init__(self, app: Any, connect: Callable[[], Any]) -> None:
        self._app = app
        self._connect = connect
        self._key = f"qrot-{uuid.uuid4().hex[:12]}"
        self._consumer: Any = None
        self._inbox: list[tuple[str, dict[str, Any]]] = []
        self._stragglers: set[str] = set()

    def ask(
        self,
        command: str,
        arguments: Mapping[str, Any],
        expected: Collection[str] = (),
        ignored: Collection[str] = (),
    ) -> list[tuple[str, Any]]:
        """Each worker's name and reply. Returns as soon as the expected workers have answered."""
        connection, first = self._connect(), self._consumer is None
        self._listen(connection)
        ticket = uuid.uuid4().hex
        request = {
            "ticket": ticket,
            "reply_to": {"exchange": self._mailbox.reply_exchange.name, "routing_key": self._key},
        }
        if ignored:
            request |= {"matcher": "pcre", "pattern": f"(?!({'|'.join(map(re.escape, ignored))})$)"}
        self._publish(command, arguments, request)

        polled = not connection.transport.implements.asynchronous
        poll = (connection.transport.polling_interval or 0) if polled else 0
        deadline = time.monotonic() + PATIENCE + poll
        awaited, self._stragglers = {*expected, *self._stragglers} - {*ignored}, set()
        replies: list[tuple[str, Any]] = []
        while (left := deadline - time.monotonic()) > 0:
            try:
                connection.drain_events(
                    timeout=left if awaited or first else min(left, LINGER + poll)
                )
            except TimeoutError:
                break
            while self._inbox:
                answered, reply = self._inbox.pop()
                if answered == ticket:
                    replies += reply.items()
                    awaited -= set(reply)
                else:
                    self._stragglers.update(reply)
                    awaited |= set(reply) - {name for name, _ in replies}
        return replies

    def tell(self, command: str, arguments: Mapping[str, Any], workers: Collection[str]) -> None:
        if workers:  # No destination would mean every worker.
            self._publish(command, arguments, {"destination": sorted(workers)})

    def close(self, politely: bool) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer and politely:
            with suppress(Exception):
                consumer.cancel()
            consumer.queues[0].delete()

    @property
    def _mailbox(self) -> Any:
        return self._app.control.mailbox

    def _listen(self, connection: Any) -> None:
        if self._consumer:
            self._consumer.declare()  # Renews the queue's expiry.
            return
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
        self._consumer = Consumer(
            connection.channel(),
            [queue],
            no_ack=True,
            accept=self._mailbox.accept,
            callbacks=[lambda body, message: self._inbox.append((message.headers["ticket"], body))],
        )
        self._consumer.consume()

    def _publish(self, command: str, arguments: Mapping[str, Any], more: Mapping[str, Any]) -> None:
        Producer(self._connect().default_channel, self._mailbox.exchange).publish(
            {"method": command, "arguments": dict(arguments), "destination": None, **more},
            serializer=self._mailbox.serializer,
            headers={"clock": 0, "expires": 0},
        )
