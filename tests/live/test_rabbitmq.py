"""Real workers on RabbitMQ 3 and 4."""

import uuid
from functools import partial

import pytest
from kombu import Exchange

from ..platform import Local
from ..servers import Proxy, wait_for
from ..site import size_becomes
from .test_controls import keeps_controls_through_restarts


@pytest.fixture(params=["classic", "quorum"])
def build(request, deploy, rabbitmq):
    queue = uuid.uuid4().hex

    def build(target, broker=rabbitmq, pool=None, declared=None, **settings):
        arguments = {"x-queue-type": request.param}
        if request.param == "quorum":
            arguments["x-delivery-limit"] = 2
        routed = {"exchange": queue, "exchange_type": "topic", "routing_key": queue}
        usual = {
            "CELERY_TASK_QUEUES": {
                queue: {**routed, "queue_arguments": arguments, **(declared or {})}
            },
            "CELERY_TASK_DEFAULT_QUEUE": queue,
            "CELERY_CONTROL_EXCHANGE": queue,
            "CELERY_CONTROL_QUEUE_EXCLUSIVE": True,
            "CELERY_TASK_ACKS_LATE": True,
            "CELERY_WORKER_PREFETCH_MULTIPLIER": 1,
        }
        qrot = {"POOLS": {"celery": {"QUEUES": {queue: target}, **(pool or {})}}}
        return deploy(qrot, broker, **{**usual, **settings})

    return build


classic_only = pytest.mark.parametrize("build", ["classic"], indirect=True)


def replicas(path, count):
    Local(path).scale(count, [])
    scaler = {"BACKEND": "tests.platform.Local", "OPTIONS": {"path": str(path)}}
    return {"MIN_CONCURRENCY": 0, "MAX_CONCURRENCY": 8, "REPLICA_CONCURRENCY": 2, "SCALER": scaler}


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


def test_tasks_held_behind_long_ones_go_to_another_worker_in_order(build):
    site = build(30, CELERY_WORKER_PREFETCH_MULTIPLIER=4, CELERY_TASK_ACKS_LATE=False)
    site.steered("-c", "2", name="busy")
    site.send(2, 600, "long")
    wait_for(lambda: site.running() == 2)
    short = site.send(6, 0)
    site.until(lambda status: status["workers"][0]["held"] == 6)
    site.worker("-c", "1", name="free")
    wait_for(lambda: len(site.events("end")) == 6)
    assert [event[0] for event in site.events("start")[2:]] == short


@classic_only
def test_a_drain_deletes_no_auto_delete_queue_and_misses_no_broadcast(build, tmp_path):
    site = build(30, pool=replicas(tmp_path / "order", 1), declared={"auto_delete": True})
    news = f"news-{uuid.uuid4().hex}"
    add = f"app.amqp.queues.select_add(Broadcast({news!r}, durable=True))"
    imports = "from celery.signals import celeryd_after_setup as s; from kombu.common import *"
    code = f"{imports}; {listen(add)}"
    worker = site.worker("-c", "1", env=site.customised(code))
    site.send(1, 4)
    site.send(5, 0)
    site.app.control.broadcast("qrot_drain", {"lease": 600}, reply=True, limit=1, timeout=30)
    site.send(1, 0, exchange=Exchange(news, "fanout"), routing_key="", declare=[])
    site.finish()
    site.beat()
    site.until(lambda status: "RabbitMQ deletes queue" in status["reason"])
    assert worker.alive
    assert "ERROR" not in worker.output


def listen(statement):
    return f"s.connect(lambda instance, **_: instance.{statement} and None, weak=False)"


@classic_only
def test_a_drained_worker_takes_nothing_and_then_resumes(build):
    site = build(30)
    site.worker("-c", "1")
    site.app.control.broadcast("qrot_drain", {"lease": 600})
    ask = partial(site.app.control.broadcast, "qrot_report", reply=True, limit=1, timeout=30)
    wait_for(lambda: ask()[0]["w@test"].get("drained"))
    site.send(3, 0)
    assert site.tick("--dry-run")["celery"]["queued"] == 3
    site.app.control.broadcast("qrot_drain", {"lease": 0})
    site.finish()


@classic_only
def test_ticks_resume_after_their_connection_is_silently_dropped(build, rabbitmq):
    site = build(30)
    site.worker("-c", "2")
    with Proxy(rabbitmq.port) as proxy:
        site.beat(CELERY_BROKER_URL=f"amqp://guest:guest@127.0.0.1:{proxy.port}//")
        site.until(lambda status: status["workers"])
        proxy.drop_silently()
        site.ticks(2)
        site.until(lambda status: status["state"] == "scaling" and status["workers"], seconds=30)


@classic_only
def test_under_a_memory_alarm_the_backlog_still_gets_replicas(build, rabbitmq, tmp_path):
    site = build(30, pool=replicas(tmp_path / "order", 0))
    site.send(300, 1)
    rabbitmq.ctl("set_vm_memory_high_watermark", "0.000001")
    try:
        site.beat()
        site.until(lambda status: "could not be asked" in status["reason"])
        Local(tmp_path / "order").scale(0, [])
        wait_for(lambda: Local(tmp_path / "order").count() == 4)
    finally:
        rabbitmq.ctl("set_vm_memory_high_watermark", "0.4")


@classic_only
def test_tasks_that_waited_before_beats_first_look_are_late(build):
    site = build(3)
    site.send(20, 0)
    site.beat()
    site.until(lambda status: status["oldest_wait"] > 4)
    site.worker("-c", "2")
    site.finish()
    wait_for(
        lambda: site.query("select sum(started), sum(late) from celery_qrot_sample") == [(20, 20)]
    )


@classic_only
def test_a_pause_and_a_pin_outlast_restarts(build):
    keeps_controls_through_restarts(build(30))
