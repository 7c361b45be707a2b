"""Beat, Redis and real workers."""

import json

import celery
import pytest
from celery.utils.nodenames import worker_direct
from redis import Redis

from ..servers import wait_for
from ..settings import INSTALLED_APPS
from ..site import Site, size_becomes


def test_with_no_settings_a_plain_worker_rests_at_one_and_clears_a_burst_on_time(deploy):
    site = deploy(every=5)
    worker = site.worker("-c", "8")
    site.beat()
    size_becomes(worker, 1)
    site.send(150, 1)
    sizes = set()
    wait_for(lambda: sizes.add(len(worker.children())) or len(site.events("end")) == 150)
    site.finish()
    assert site.late_share(30) == 0
    assert 5 <= max(sizes) <= 8
    size_becomes(worker, 1)
    assert "ERROR" not in worker.output


def test_two_workers_share_one_pool_within_its_bounds(deploy):
    site = deploy({"TARGET_WAIT": 10, "POOLS": {"main": {"MAX_CONCURRENCY": 9}}})
    workers = [site.worker("--autoscale=8,2", name=name) for name in "ab"]
    site.beat()
    site.until(lambda s: len(s["workers"]) == 2 and s["current"] == 4, "main")
    site.send(120, 1)
    site.until(lambda s: s["current"] == 9 and s["state"] == "at its limit", "main")
    site.finish()
    assert {event[2] for event in site.events("start")} == {"a@test", "b@test"}
    assert site.query("select max(desired) from celery_qrot_decision") == [(9,)]
    for worker in workers:
        size_becomes(worker, 2)


def test_each_set_of_queues_is_its_own_pool(deploy):
    site = deploy({"TARGET_WAIT": 10})
    busy, quiet = (site.worker("-c", "6", "-Q", name, name=name) for name in ("busy", "quiet"))
    site.beat()
    size_becomes(busy, 1)
    size_becomes(quiet, 1)
    site.send(60, 1, queue="busy")
    size_becomes(busy, 6)
    site.finish()
    assert site.status("quiet")["current"] == len(quiet.children()) == 1


def test_work_on_overlapping_queues_is_counted_once(deploy):
    site = deploy({"DRY_RUN": True})
    site.worker("-c", "2", "-Q", "a,b", name="both")
    site.worker("-c", "2", "-Q", "b", name="one")
    site.send(40, 60, queue="b")
    wait_for(lambda: len(site.events("start")) == 4)
    pools = site.tick()
    assert set(pools) == {"a+b", "b"}
    assert [(pool["queued"], pool["running"]) for pool in pools.values()] == [(18, 2)] * 2


def test_naming_one_pool_leaves_the_others_to_be_found(deploy):
    site = deploy({"POOLS": {"main": {"QUEUES": ["a"]}}})
    named, found = (site.worker("-c", "3", "-Q", queue, name=queue) for queue in "ab")
    site.beat()
    size_becomes(named, 1)
    size_becomes(found, 1)
    assert site.status("b")["state"] == site.status("main")["state"] == "scaling"


def test_another_projects_workers_on_the_same_broker_are_left_alone(deploy, redis, tmp_path):
    (folder := tmp_path / "theirs").mkdir()
    ours = deploy()
    with Site(folder, redis.url, {"DRY_RUN": True}) as theirs:
        foreign = theirs.worker("-c", "3", "-Q", "theirs", name="foreign")
        ours.steered("-c", "3")
        assert len(foreign.children()) == 3
        assert ours.query("select name from celery_qrot_pool") == [("celery",)]


def test_a_workers_direct_queue_is_read(deploy):
    site = deploy({"TARGET_WAIT": 10}, CELERY_WORKER_DIRECT=True)
    site.steered("--autoscale=24,1")
    site.send(200, 1, queue=worker_direct("w@test"))
    site.until(lambda status: status["queued"] > 100 and status["allowance"] > 15)


@pytest.mark.parametrize("scheduler", ["default", "embedded", "database", "redbeat"])
def test_ticks_keep_coming_behind_a_backlog_and_other_entries_run(deploy, scheduler):
    site = deploy()
    site.settings["CELERY_BEAT_SCHEDULE"]["other"] = {
        "task": "short", "args": [0], "schedule": 1, "options": {"queue": "side"},
    }  # fmt: skip
    site.send(100, 60)
    site.worker("-c", "2", *["-B", "-s", "schedule"] * (scheduler == "embedded"))
    if scheduler == "database":
        pytest.importorskip("django_celery_beat", reason="tox runs this in database-beat")
        site.settings["INSTALLED_APPS"] = [*INSTALLED_APPS, "django_celery_beat"]
        site.manage("migrate", check=True)
        site.beat("-S", "django")
    elif scheduler != "embedded":
        site.beat(*["-S", "redbeat.RedBeatScheduler"] * (scheduler == "redbeat"))
    site.until(lambda s: s["running"] == 2)
    site.ticks(4)
    site.until(lambda s: s["queued"] == 98)  # A tick can count twice what is being given back.
    broker = Redis.from_url(site.app.conf.broker_url)
    waiting = {json.loads(raw)["headers"]["task"] for raw in broker.lrange("celery", 0, -1)}
    assert waiting == {"short"}  # No tick is queued.
    wait_for(lambda: broker.llen("side") >= 2)


def test_what_one_cron_run_learns_the_next_one_knows(deploy):
    site = deploy()
    worker = site.worker("-c", "4")
    site.send(8, 0.3)
    site.finish()
    wait_for(lambda: worker.output.count("succeeded") == 8)
    assert site.tick()["celery"]["desired"] == 1
    size_becomes(worker, 1)
    site.tick()
    worker.kill()
    site.send(1000, 0.3)
    [waiting] = site.tick()["celery"]["backlog"]
    assert (waiting["queued"], waiting["source"]) == (1000, "recorded")
    assert 0.3 <= waiting["estimate"] < 0.9
    assert site.query("select runs from celery_qrot_task") == [(8,)]


def test_a_dry_run_records_but_sends_nothing(deploy):
    site = deploy({"DRY_RUN": True})
    worker = site.worker("-c", "3")
    site.beat()
    status = site.ticks(4)[-1]
    assert (status["state"], status["current"], status["desired"]) == ("dry run", 3, 1)
    assert len(worker.children()) == 3
    assert site.query("select desired, dry_run from celery_qrot_decision") == [(1, 1)]


def test_gevent_grows_at_once_and_shrinks_while_busy(deploy):
    site = deploy({"TARGET_WAIT": 5, "TASK_DURATIONS": {"short": 2}})
    site.worker("-P", "gevent", "-c", "50")
    site.beat()
    site.until(lambda s: s["current"] == 1)
    site.send(200, 2)
    site.until(lambda s: s["running"] == 50)
    site.pin(20)
    site.until(lambda s: s["running"] == s["current"] == 20 and s["queued"])
    site.pin(None)
    site.finish()
    site.until(lambda s: s["current"] == 1)


@pytest.mark.parametrize("pool", ["threads", "solo"])
def test_pools_that_cannot_resize_are_counted_and_left_alone(deploy, pool):
    site = deploy({"TARGET_WAIT": 1})
    worker = site.worker("-P", pool, "-c", "2")
    site.beat()
    site.send(40, 0.1)
    site.finish()
    status = site.until(lambda s: s["rule"] == "fixed")
    assert status["reason"].endswith("cannot be resized")
    assert status["current"] == status["desired"] == (2 if pool == "threads" else 1)
    wait_for(lambda: site.query("select runs from celery_qrot_task") == [(40,)])
    assert "ERROR" not in worker.output


def test_without_a_tick_a_worker_keeps_its_size_and_obeys_celerys_commands(deploy):
    site = deploy()
    worker, control = site.worker("-c", "3"), site.app.control
    site.send(20, 0.05)
    site.finish()
    assert len(worker.children()) == 3
    control.pool_grow(2)
    size_becomes(worker, 5)
    control.pool_shrink(3)
    size_becomes(worker, 2)
    [reply] = control.autoscale(2.5, 1, reply=True, limit=1, timeout=30)
    assert "whole numbers" in reply["w@test"]["error"]
    control.autoscale(4, 4)
    size_becomes(worker, 4)


def test_without_a_tick_autoscale_follows_celerys_own_rule(deploy):
    site = deploy()
    worker = site.worker("--autoscale=5,2", env={"AUTOSCALE_KEEPALIVE": "1"})
    size_becomes(worker, 2)
    site.send(10, 2)
    size_becomes(worker, 5)
    site.finish()
    size_becomes(worker, 2)


@pytest.mark.skipif(celery.VERSION[:2] < (5, 6), reason="worker_disable_prefetch came in 5.6")
def test_new_processes_get_work_with_prefetch_disabled(deploy):
    site = deploy({"TARGET_WAIT": 5}, CELERY_WORKER_DISABLE_PREFETCH=True)
    site.worker("--autoscale=6,1")
    site.beat()
    site.until(lambda s: s["current"] == 1)
    site.send(20, 60)
    status = site.until(lambda s: s["running"] == 6)
    assert status["workers"][0]["held"] == 0


def test_failed_retried_and_killed_tasks_are_timed(deploy):
    site = deploy()
    site.worker("-c", "4")
    site.beat()
    site.ticks(1)
    for task in ("fail", "die"):
        site.app.send_task(task, [0.6])
    site.app.send_task("again")
    site.send(1, 30, "overrun")
    sql = "select name, runs, mean from celery_qrot_task where runs"
    wait_for(lambda: sum(runs for _, runs, _ in site.query(sql)) == 4)  # Not the instant retry.
    means = {name: mean for name, _, mean in site.query(sql)}
    assert min(means["fail"], means["die"]) >= 0.5
    assert 0.9 <= means["overrun"] < 30


def test_scheduled_and_rate_limited_tasks_are_seen_without_their_arguments(deploy):
    site = deploy({"TARGET_WAIT": 5, "TASK_DURATIONS": {"limited": 0.1}})
    worker = site.worker("--autoscale=16,1")
    beat = site.beat()
    site.until(lambda s: s["current"] == 1)
    site.send(30, 1, countdown=3600, padding="hunter2")
    site.send(200, 0.1, "limited", padding="hunter2")
    statuses = site.ticks(6)
    assert statuses[-1]["workers"][0]["held"] > 30
    assert 150 < statuses[-1]["queued"] < 200  # Those due in an hour are not waiting yet.
    assert max(status["desired"] for status in statuses) <= 2
    assert b"hunter2" not in site.database.read_bytes()
    assert "hunter2" not in beat.output + worker.output


@pytest.mark.parametrize("program", ["worker", "beat"])
def test_bad_settings_stop_start_up(deploy, program):
    site = deploy({"TARGET_WIAT": 5}, broker="memory://")
    process = site.worker(wait=False) if program == "worker" else site.beat()
    assert process.popen.wait(60)
    assert "Did you mean TARGET_WAIT?" in process.output
