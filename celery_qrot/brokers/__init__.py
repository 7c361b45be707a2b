"""Reading queues without changing them, and talking to workers, over one kombu connection."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ..planning.backlog import Lane
from .amqp import AmqpReader
from .control import Control
from .generic import Reader
from .redis import RedisReader
from .sqs import SqsReader

TIMEOUT = 2.0
READERS: dict[str, type[Reader]] = {"redis": RedisReader, "amqp": AmqpReader, "sqs": SqsReader}


class Broker:
    """Connects on first use, and again after `close`. Every call has a time limit."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._connection: Any = None
        self._reader: Reader | None = None
        self.control = Control(app, self._connect)

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @property
    def has_control(self) -> bool:
        connection = self._connect()
        return (
            self._app.conf.worker_enable_remote_control
            and connection.transport.driver_type != "sqs"
            and connection.supports_exchange_type("fanout")
        )

    @property
    def shows_running(self) -> bool:
        """SQS counts a task as in flight until it is acknowledged."""
        return self._connect().transport.driver_type == "sqs" and self._app.conf.task_acks_late

    def read(self, queues: Collection[str]) -> list[Lane]:
        connection = self._connect()
        if not self._reader:
            self._reader = READERS.get(connection.transport.driver_type, Reader)(connection)
        return self._reader.read(sorted(queues))

    def close(self, politely: bool = True) -> None:
        """After a failure, do not wait for a broker that may be hung."""
        connection, self._connection, self._reader = self._connection, None, None
        if connection:
            with suppress(Exception):
                self.control.close(politely)
            _discard(connection, politely)

    def _connect(self) -> Any:
        if self._connection is None:
            connection = self._app.connection_for_read(connect_timeout=TIMEOUT, heartbeat=0)
            reader = READERS.get(connection.transport.driver_type, Reader)
            connection.transport_options.update(reader.time_limits(connection, TIMEOUT))
            # One try for each failover URL.
            retries = max(0, len(connection.alt) - 1)
            self._connection = connection  # First, so that `close` tidies a failed attempt too.
            connection.ensure_connection(max_retries=retries, interval_start=0, interval_step=0)
        return self._connection


def _discard(connection: Any, politely: bool) -> None:
    """kombu's own close keeps a file open for ever if the broker is gone."""
    transport = connection.transport
    for channel in filter(None, getattr(transport, "channels", ())):
        channel.qos.restore_unacked_once()  # There is nothing to restore: it cancels an exit hook.
    with suppress(Exception):
        connection.release() if politely else connection.collect()
    if transport.driver_type == "redis":
        transport.cycle.poller.close()
