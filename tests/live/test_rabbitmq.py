"""Real workers on RabbitMQ 3 and 4."""

import uuid

import pytest

from ..servers import wait_for
from ..site import size_becomes


@pytest.fixture(params=["classic", "quorum"])
def build(request, deploy, rabbitmq):
    queue = uuid.uuid4().hex

    def build(target):
        declared = {"exchange": queue, "exchange_type": "topic", "routing_key": queue}
        return deploy(
            {"POOLS": {"celery": {"QUEUES": {queue: target}}}},
            rabbitmq,
            CELERY_TASK_QUEUES={
                queue: {**declared, "queue_arguments": {"x-queue-type": request.param}}
            },
            CELERY_TASK_DEFAULT_QUEUE=queue,
            CELERY_CONTROL_EXCHANGE=queue,
            CELERY_CONTROL_QUEUE_EXCLUSIVE=True,
            CELERY_TASK_ACKS_LATE=True,
            CELERY_WORKER_PREFETCH_MULTIPLIER=1,
        )

    return build


def test_a_burst_starts_on_time_and_no_task_runs_twice(build):
    site = build(target=15)
    worker = site.worker("--autoscale=16,1")
    site.beat()
    site.until(lambda s: s["current"] == 1)
    site.send(200, 0.5)
    site.finish()
    assert site.late_share(15) <= 0.01
    assert len({event[3] for event in site.events("start")}) >= 7
    size_becomes(worker, 1)
    assert "ERROR" not in worker.output


def test_five_running_and_five_ready_are_seen_as_ten(build):
    site = build(target=30)
    site.worker("-c", "5")
    site.send(10, 100)
    wait_for(lambda: len(site.events("start")) == 5)
    status = site.tick()["celery"]
    assert (status["running"], status["queued"]) == (5, 5)
