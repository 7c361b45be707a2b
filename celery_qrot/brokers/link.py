"""One connection to the broker, with a time limit on every call."""

from contextlib import suppress
from typing import Any

from .amqp import AmqpReader
from .generic import Reader
from .redis import RedisReader
from .sqs import SqsReader

IO_TIMEOUT = 2.0
READERS: dict[str, type[Reader]] = {"redis": RedisReader, "amqp": AmqpReader, "sqs": SqsReader}


class Link:
    """Connects on first use, and again after `close`."""

    def __init__(self, app: Any) -> None:
        self.app = app
        self._connection: Any = None

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @property
    def connection(self) -> Any:
        if self._connection is None:
            connection = self.app.connection_for_read(connect_timeout=IO_TIMEOUT, heartbeat=0)
            limits = reader_class(connection).time_limits(connection, IO_TIMEOUT)
            connection.transport_options.update(limits)
            # One try for each failover URL.
            retries = max(0, len(connection.alt) - 1)
            self._connection = connection  # First, so that `close` tidies a failed attempt too.
            connection.ensure_connection(max_retries=retries, interval_start=0, interval_step=0)
        return self._connection

    def close(self, politely: bool = True) -> None:
        """After a failure, do not wait for a broker that may be hung."""
        connection, self._connection = self._connection, None
        if not connection:
            return
        # kombu's own close keeps a file open for ever if the broker is gone.
        transport = connection.transport
        for channel in filter(None, getattr(transport, "channels", ())):
            channel.qos.restore_unacked_once()  # Nothing to restore: it cancels an exit hook.
        with suppress(Exception):
            connection.release() if politely else connection.collect()
        if transport.driver_type == "redis":
            transport.cycle.poller.close()


def reader_class(connection: Any) -> type[Reader]:
    return READERS.get(connection.transport.driver_type, Reader)
