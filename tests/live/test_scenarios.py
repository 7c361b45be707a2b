"""What has gone wrong with other autoscalers, on real workers."""

from redis import Redis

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


def test_tasks_in_one_workers_prefetch_count_and_that_worker_grows(deploy, redis):
    site = deploy({"TASK_DURATIONS": {"short": 5}})
    hoarder = site.worker("--autoscale=6,1", "--prefetch-multiplier=500", name="hoarder")
    site.tick()
    site.send(500, 5)
    wait_for(lambda: not Redis.from_url(redis.url).llen("celery"))
    idle = site.worker("--autoscale=6,1", name="idle")
    site.beat()
    status = site.until(lambda s: len(s["workers"]) == 2)
    assert status["queued"] > 450
    size_becomes(hoarder, 6)
    assert site.ticks(2)[-1]["workers"][1]["desired"] == len(idle.children()) == 1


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


def test_with_remote_control_off_nothing_shrinks_and_the_reason_is_shown(deploy):
    site = deploy(CELERY_WORKER_ENABLE_REMOTE_CONTROL=False)
    worker = site.worker("-c", "3")
    assert "remote control is off" in site.tick()["celery"]["reason"]
    assert len(worker.children()) == 3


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
