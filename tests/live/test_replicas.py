"""Whole replicas, on a platform that starts and kills real local workers."""

import json

import pytest

from ..platform import Platform
from ..servers import wait_for


@pytest.fixture
def fleet(deploy, tmp_path):
    def build(
        count=0, slots=2, most=8, target=20, durations=None, pool=None, node=None, **settings
    ):
        order = tmp_path / "order.json"
        main = {
            "MIN_CONCURRENCY": 0,
            "MAX_CONCURRENCY": most,
            "REPLICA_CONCURRENCY": slots,
            "SCALER": {"BACKEND": "tests.platform.Local", "OPTIONS": {"path": str(order)}},
            **(pool or {}),
        }
        qrot = {"TARGET_WAIT": target, "POOLS": {"celery": main}, "TASK_DURATIONS": durations or {}}
        site = deploy(qrot, CELERY_WORKER_PREFETCH_MULTIPLIER=1, **settings)
        return site, site.enter_context(Platform(site, order, ["-c", slots], count, node=node))

    return build


def test_a_pool_goes_from_zero_to_several_and_back_on_time(fleet):
    site, platform = fleet(target=40, durations={"short": 1, "long": 20})
    site.beat()
    site.until(lambda s: s["replicas"] == 0)
    site.send(100, 1)
    site.send(1, 20, "long")
    site.finish()
    assert site.late_share(40) == 0
    assert platform.peak >= 2
    wait_for(lambda: not platform.replicas)
    assert site.until(lambda s: s["replicas"] == 0)["startup"] < 30  # Learned.


def test_the_last_replica_stays_while_its_job_runs(fleet):
    site, platform = fleet(durations={"long": 0.1})
    site.beat()
    site.send(1, 12, "long")
    site.finish()
    wait_for(lambda: not platform.replicas)


def test_of_ten_replicas_the_two_on_long_jobs_survive_the_scale_down(fleet):
    site, platform = fleet(count=10, slots=1, most=10, CELERY_TASK_ACKS_LATE=True)
    wait_for(lambda: sum("ready." in r.output for r in [*platform.replicas.values()]) == 10, 120)
    site.send(2, 15, "long")
    wait_for(lambda: len(site.events("start")) == 2)
    site.beat()
    wait_for(lambda: len(platform.replicas) <= 3)
    assert {f"{name}@test" for name in platform.replicas} >= {e[2] for e in site.events("start")}
    site.finish()
    wait_for(lambda: not platform.replicas)


def test_a_task_held_for_its_eta_is_not_stranded(fleet):
    site, platform = fleet(count=3, slots=1, most=3)
    wait_for(lambda: sum("ready." in r.output for r in [*platform.replicas.values()]) == 3)
    site.send(3, 0, countdown=12)
    site.beat()
    site.finish(60)
    wait_for(lambda: not platform.replicas)


def test_a_replica_stays_while_another_pools_worker_on_it_is_busy(fleet):
    site, platform = fleet(count=1)
    site.worker("-c", "1", "-Q", "other", name="neighbour", env={"QROT_REPLICA": "r0"})
    site.send(1, 15, "long", queue="other")
    site.beat()
    wait_for(lambda: platform.peak and not platform.replicas)
    assert site.events("end")


def test_replicas_whose_workers_share_a_name_shrink_without_losing_a_task(fleet):
    site, platform = fleet(count=3, slots=1, most=3, node="same")
    wait_for(lambda: sum("ready." in r.output for r in [*platform.replicas.values()]) == 3)
    site.send(1, 12, "long")
    site.beat()
    site.finish()
    wait_for(lambda: not platform.replicas)


@pytest.mark.parametrize("control", ["pause", "pin"])
def test_a_pause_or_a_pin_outlasts_restarts_of_beat_and_a_replica(fleet, control):
    site, platform = fleet(count=2, slots=1, most=4, pool={"MIN_CONCURRENCY": 2})
    with site.beat():
        site.until(lambda status: len(status["workers"]) == 2)
        site.pause() if control == "pause" else site.pin(2)
    platform.replicas.popitem()[1].kill()
    site.send(100, 5)
    site.beat()
    site.until(lambda status: status["running"] == 2)
    assert {status["replicas"] for status in site.ticks(4)} == {2}


def on_sqs(moto, prefix):
    options = {"is_secure": False, "queue_name_prefix": prefix}
    return {"broker": f"sqs://dummy:dummy@{moto}", "CELERY_BROKER_TRANSPORT_OPTIONS": options}


def test_on_sqs_depth_wakes_the_pool_and_a_long_grace_lets_it_shrink(fleet, moto):
    site, platform = fleet(
        most=2,
        durations={"short": 0.5},
        pool={"SHUTDOWN_GRACE": 30},
        CELERY_TASK_ACKS_LATE=True,
        **on_sqs(moto, "late-"),
    )
    site.beat()
    site.until(lambda s: s["replicas"] == 0)
    site.send(10, 0.5)
    site.until(lambda s: s["running"])
    site.finish()
    wait_for(lambda: not platform.replicas)


def test_on_sqs_with_early_acks_an_empty_queue_does_not_mean_idle(fleet, moto):
    site, platform = fleet(count=1, **on_sqs(moto, "early-"))
    site.send(1, 600)
    wait_for(lambda: site.events("start"))
    wait_for(lambda: site.tick()["celery"]["rule"] == "unsafe")  # Once it is acknowledged.
    [(memory,)] = site.query("select memory from celery_qrot_pool")
    assert json.loads(memory)["fleet"]["idle_since"] is None
    assert platform.replicas


def test_on_sqs_countdown_tasks_in_flight_do_not_grow_the_pool(fleet, moto):
    site, platform = fleet(count=1, most=20, CELERY_TASK_ACKS_LATE=True, **on_sqs(moto, "eta-"))
    site.send(150, 1, countdown=600)
    wait_for(lambda: platform.replicas and platform.replicas["r0"].output.count("received") == 150)
    site.beat()
    assert {status["replicas"] for status in site.ticks(6)} == {1}
