"""What has gone wrong with other autoscalers, on real workers."""

from redis import Redis

from ..platform import Local
from ..servers import wait_for
from ..site import size_becomes


def test_with_late_acks_and_no_spare_prefetch_every_new_process_works(deploy):
    site = deploy(CELERY_TASK_ACKS_LATE=True, CELERY_WORKER_PREFETCH_MULTIPLIER=1)
    worker = site.worker("--autoscale=10,1")
    site.beat()
    site.until(lambda s: s["current"] == 1)
    site.send(100, 10)
    site.until(lambda s: s["running"] == s["current"] == 10)
    assert len(worker.children()) == 10


def test_tasks_that_fall_due_in_one_worker_count_and_are_spread(deploy, redis):
    site = deploy({"TASK_DURATIONS": {"short": 5}})
    holder = site.worker("--autoscale=16,1", "--prefetch-multiplier=500", name="holder")
    site.send(500, 5, countdown=1)
    wait_for(lambda: not Redis.from_url(redis.url).llen("celery"))
    other = site.worker("--autoscale=6,1", name="other")
    site.beat()
    assert site.until(lambda s: len(s["workers"]) == 2)["queued"] > 350
    size_becomes(holder, 16)
    size_becomes(other, 6)


def test_tasks_of_a_new_name_grow_the_pool_before_the_first_one_ends(deploy):
    site = deploy({"DEFAULT_DURATION": 0.1})
    worker = site.worker("--autoscale=12,1")
    site.beat()
    site.until(lambda s: s["current"] == 1)
    site.send(200, 120, "long")
    size_becomes(worker, 12)
    assert not site.events("end")


def test_counts_stay_consistent_when_a_running_task_is_redelivered(deploy, redis):
    options = {"visibility_timeout": 1}
    site = deploy(
        {"POOLS": {"celery": {"MIN_CONCURRENCY": 3}}},
        CELERY_TASK_ACKS_LATE=True,
        CELERY_BROKER_TRANSPORT_OPTIONS=options,
    )
    site.worker("-c", "3")
    site.beat()
    site.ticks(1)
    site.send(1, 8)
    site.until(lambda s: s["running"] == 1)
    with site.app.connection_for_read() as connection:

        def redelivered():
            connection.default_channel.qos.restore_visible(interval=1)
            Redis.from_url(redis.url).delete("unacked_mutex")
            return len(site.events("start")) > 1

        wait_for(redelivered)
    site.until(lambda s: s["running"] == 2)
    site.until(lambda s: s["running"] == s["queued"] == 0)
    runs = len(site.events("end"))
    wait_for(lambda: site.query("select runs from celery_qrot_task") == [(runs,)])


def test_with_remote_control_off_no_command_is_sent_and_the_reason_is_shown(deploy):
    site = deploy()
    site.worker("-c", "3")  # It could hear a command; only the tick is told that it cannot.
    status = site.tick(CELERY_WORKER_ENABLE_REMOTE_CONTROL=False)["celery"]
    assert "remote control is off" in status["reason"]
    assert site.stats()["autoscaler"]["min"] == 3
    site.tick()
    wait_for(lambda: site.stats()["autoscaler"]["min"] == 1)


def test_with_no_worker_up_length_and_age_are_shown(deploy):
    site = deploy({"POOLS": {"main": {}}})
    site.send(7, 1)
    status = site.tick()["main"]
    assert (status["queued"], status["current"]) == (7, 0)
    assert status["oldest_wait"] > 0.1
    assert "no worker answered" in status["reason"]


def test_work_goes_to_the_right_queue_with_custom_routes_and_an_empty_exchange(deploy):
    queues = {
        "images": {"exchange": "media", "routing_key": "media.images"},
        "videos": {"exchange": "media", "routing_key": "media.videos"},
        "plain": {"exchange": "", "routing_key": "plain"},
    }
    targets = {"images": 1000, "videos": 0.001, "plain": 1000}
    site = deploy({"POOLS": {"main": {"QUEUES": targets}}}, CELERY_TASK_QUEUES=queues)
    for count, queue in enumerate(queues, 1):
        site.send(count, 0, queue=queue)
    status = site.tick()["main"]
    assert status["queued"] == 6
    site.worker("-c", "1")
    site.finish()
    site.tick()
    assert site.query("select sum(started), sum(late) from celery_qrot_sample") == [(6, 2)]


def test_tasks_put_back_by_a_warm_shutdown_keep_their_age(deploy):
    site = deploy()
    worker = site.worker("-c", "1")
    site.send(1, 10, "long")
    site.send(3, 0)
    wait_for(lambda: site.stats()["total"])
    site.beat(QROT={"DRY_RUN": True})
    age = site.until(lambda status: status["oldest_wait"] > 5)["oldest_wait"]
    worker.popen.terminate()
    worker.popen.wait(60)
    assert site.until(lambda s: s["queued"] == 3 and not s["workers"])["oldest_wait"] > age


def test_a_killed_workers_tasks_are_seen_and_then_wake_a_pool_at_zero(deploy, tmp_path):
    order = tmp_path / "order.json"
    Local(order).scale(0, [])
    scaler = {"BACKEND": "tests.platform.Local", "OPTIONS": {"path": str(order)}}
    pool = {"MIN_CONCURRENCY": 0, "MAX_CONCURRENCY": 4, "REPLICA_CONCURRENCY": 2, "SCALER": scaler}
    site = deploy({"POOLS": {"celery": pool}}, CELERY_TASK_ACKS_LATE=True)
    worker = site.worker("-c", "2")
    site.send(5, 600)
    wait_for(lambda: site.stats()["total"].get("short") == 2)
    worker.kill()
    status = site.tick()["celery"]
    assert (status["queued"], status["replicas"]) == (5, 0)
    assert "visibility timeout" in status["reason"]
    assert site.tick(CELERY_BROKER_TRANSPORT_OPTIONS={"visibility_timeout": 0.5})["celery"][
        "replicas"
    ]


def test_under_strict_queue_order_the_last_queue_waits_for_all_the_others(deploy):
    def needed(**options):
        targets = {"QUEUE_TARGETS": {"a": 3000, "b": 100}, "TASK_DURATIONS": {"short": 10}}
        site = deploy(targets, CELERY_BROKER_TRANSPORT_OPTIONS=options)
        with site.worker("--autoscale=200,1", "-Q", "a,b", "-P", "gevent"):
            site.tick()
            site.send(600, 10, queue="a")
            site.send(20, 10, queue="b")
            return site.tick()["a+b"]["allowance"]

    assert needed(queue_order_strategy="sorted") > 60 > needed(global_keyprefix="other:")
