"""SQS gives approximate counts of waiting and in-flight messages."""

from typing import Any

from ..planning.backlog import Lane
from .generic import Reader

COUNTS = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]


class SqsReader(Reader):
    @staticmethod
    def time_limits(connection: Any, seconds: float) -> dict[str, Any]:
        limits = {
            "connect_timeout": seconds,
            "read_timeout": seconds,
            "retries": {"max_attempts": 1},
        }
        return {
            "client-config": {**connection.transport_options.get("client-config", {}), **limits}
        }

    def lane(self, queue: str) -> Lane:
        from kombu.transport import SQS  # Needs the sqs extra.

        try:
            url = self.channel._resolve_queue_url(queue)  # The size call would create the queue.
        except SQS.DoesNotExistQueueException, SQS.UndefinedQueueException:
            return Lane(queue, 0)
        client = self.channel.sqs(queue=self.channel.canonical_queue_name(queue))
        attributes = client.get_queue_attributes(QueueUrl=url, AttributeNames=COUNTS)["Attributes"]
        waiting, in_flight = (int(attributes[name]) for name in COUNTS)
        # kombu puts all of a FIFO queue's tasks in one group, unless each names its own.
        return Lane(queue, waiting, in_flight=in_flight, serial=url.endswith(".fifo"))
