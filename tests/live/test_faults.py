"""Each fault is caused for real."""

import os
import pickle
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import pytest
from redis import Redis

from .. import servers
from ..servers import wait_for
from ..site import WITHOUT_THE_APP, size_becomes, sqlite
from ..stand_ins import StandIns

BRISK = {"TARGET_WAIT": 3}


def scales_up_and_down(site, worker, most):
    site.send(4 * most, 1)
    size_becomes(worker, most)
    site.finish()
    size_becomes(worker, 1)


def test_when_beat_dies_workers_return_to_their_own_range_and_the_pool_is_stale(deploy):
    site = deploy()
    plain = site.worker("-c", "4", name="plain")
    ranged = site.worker("--autoscale=5,2", name="ranged")
    beat = site.beat()
    size_becomes(plain, 1)
    beat.kill()
    size_becomes(plain, 4, seconds=60)
    wait_for(lambda: "No celery-qrot tick has come" in ranged.output)
    assert site.stats("plain")["prefetch_count"] == 16
    assert "stale" in site.manage("qrot_status").stdout
    site.send(40, 60)
    size_becomes(ranged, 5)


def test_of_two_beats_and_cron_one_decides_and_another_takes_over(deploy):
    site = deploy(BRISK)
    worker, first = site.worker("-c", "4"), site.beat()
    site.ticks(1)
    [owner] = site.query("select owner from celery_qrot_pool")
    second = site.beat()
    second.until(lambda: second.output.count("Sending due") > 3)
    assert "Another process is scaling celery" in site.manage("qrot_scale", check=True).stderr
    assert site.query("select owner from celery_qrot_pool") == [owner]
    assert "celery: " not in second.output
    first.kill()
    wait_for(lambda: site.query("select owner from celery_qrot_pool") != [owner])
    scales_up_and_down(site, worker, 4)
    wait_for(lambda: site.query("select runs from celery_qrot_task") == [(16,)])


@pytest.mark.parametrize("fault", ["restarts", "hangs"])
def test_when_the_broker_fails_nothing_shrinks_and_scaling_resumes(deploy, redis, fault):
    site, client = deploy(BRISK), Redis.from_url(redis.url)
    worker = site.worker("--autoscale=6,1")
    site.beat()
    site.ticks(1)
    site.pin(3)
    site.until(lambda s: s["current"] == 3)
    wait_for(lambda: site.stats()["pool"]["writes"]["inqueues"]["total"] == 3)
    keys = len(client.keys())
    if fault == "hangs":
        redis.process.signal(signal.SIGSTOP)
    else:
        client.save()
        redis.process.kill()
    site.until(lambda s: s["state"] == "failing" and not s["observed"])
    site.pin(None)
    assert "broker could not be read" in site.ticks(2)[-1]["reason"]
    assert len(worker.children()) == 3
    redis.process.signal(signal.SIGCONT) if fault == "hangs" else redis.start()
    size_becomes(worker, 1)
    assert site.stats()["prefetch_count"] == 24
    scales_up_and_down(site, worker, 6)
    wait_for(lambda: len(client.keys()) <= keys)
    assert client.scard("_kombu.binding.reply.celery.pidbox") == 1


def test_scaling_resumes_after_a_sentinel_failover(deploy, redis, tmp_path):
    follow = ["--replicaof", "127.0.0.1", redis.port]
    Redis.from_url(redis.url).config_set("repl-diskless-sync-delay", 0)
    with servers.Redis(tmp_path, *follow) as replica:
        info = Redis.from_url(replica.url).info
        wait_for(lambda: info()["master_link_status"] == "up")
        with servers.sentinel(tmp_path, redis) as port:
            options = {"master_name": "main"}
            url = f"sentinel://127.0.0.1:{port}"
            site = deploy(BRISK, url, CELERY_BROKER_TRANSPORT_OPTIONS=options)
            worker = site.worker("-c", "4")
            site.beat()
            size_becomes(worker, 1)
            redis.process.kill()
            site.until(lambda s: s["state"] == "failing")
            site.until(lambda s: s["state"] == "scaling" and s["workers"], seconds=120)
            assert info()["role"] == "master"
            scales_up_and_down(site, worker, 4)


def test_with_the_database_locked_beat_scales_from_memory_and_history_has_a_gap(deploy):
    site = deploy(BRISK)
    worker, beat = site.worker("-c", "4"), site.beat()
    size_becomes(worker, 1)
    with closing(sqlite3.connect(site.database, timeout=30)) as database:
        database.execute("begin exclusive")
        locked = time.time()
        scales_up_and_down(site, worker, 4)
        unlocked = time.time()
    site.ticks(2)
    between = "select count(*) from celery_qrot_sample where at between ? and ?"
    assert site.query(between, locked + 1, unlocked - 3) == [(0,)]
    assert site.query("select runs from celery_qrot_task") == [(16,)]
    assert beat.output.count("Scaling from memory") == 1


@pytest.mark.parametrize("fault", ["down", "not migrated"])
def test_without_a_usable_database_beat_still_scales(deploy, tmp_path, fault):
    folder = tmp_path / "missing" if fault == "down" else tmp_path
    site = deploy(BRISK, migrated=False, DATABASES=sqlite(folder / "db.sqlite3"))
    worker, beat = site.worker("-c", "4"), site.beat()
    size_becomes(worker, 1)
    scales_up_and_down(site, worker, 4)
    assert beat.output.count("Scaling from memory") == 1
    assert "ERROR" not in worker.output + beat.output
    if fault == "not migrated":
        site.manage("migrate", check=True)
        assert site.ticks(1)[0]["state"] == "scaling"


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL, signal.SIGTERM])
def test_a_silent_worker_stops_shrinking_for_a_while_but_not_for_ever(deploy, number):
    site = deploy()
    silent = site.worker("-c", "2", name="silent")
    site.send(1, 100)
    wait_for(lambda: site.events("start"))
    other = site.worker("-c", "3", name="other")
    site.beat()
    site.ticks(1)
    site.pin(5)
    site.until(lambda s: s["current"] == 5)
    silent.signal(number)
    site.until(lambda s: len(s["workers"]) == 1)
    site.pin(None)
    for status in site.ticks(3):
        assert (status["rule"], status["allowance"]) == ("missing", 3)
        assert "silent@test did not answer" in status["reason"]
    assert site.until(lambda status: status["rule"] != "missing")["running"] == 0
    size_becomes(other, 1)


def test_a_worker_restarted_under_its_name_is_counted_once(deploy):
    site = deploy()
    site.beat()
    for runs in (5, 10):
        worker = site.worker("-c", "3")
        site.send(5, 0)
        wait_for(lambda: site.query("select runs from celery_qrot_task") == [(runs,)])  # noqa: B023
        size_becomes(worker, 1)
        assert [status["current"] for status in site.ticks(3)][-1] == 1
        worker.popen.terminate()
        worker.popen.wait(60)
    assert site.query("select sum(started) from celery_qrot_sample") == [(10,)]


def test_a_worker_that_lacks_the_app_is_sent_no_command(deploy):
    site = deploy()
    stock = site.worker("--autoscale=4,2", name="stock", **WITHOUT_THE_APP)
    site.beat()
    site.until(lambda s: "stock@test lacks celery_qrot" in s["reason"])
    ours = site.worker("-c", "3")
    size_becomes(ours, 1)
    site.ticks(4)
    assert site.stats("stock")["autoscaler"]["max"] == 4
    assert stock.output.count("pidbox command error") == 1


@pytest.mark.parametrize(
    "change",
    [
        "import celery.worker.control as m; del m.pool_grow",
        "import celery_qrot.worker.pools as m; m.PreforkResizer.PRIVATE_PARTS += ('_renamed',)",
    ],
    ids=["a function is gone", "the pool differs"],
)
def test_with_unexpected_internals_the_worker_runs_as_stock_and_says_so_once(deploy, change):
    site = deploy()
    worker = site.worker("-c", "3", env=site.customised(change))
    site.beat()
    site.ticks(3)
    site.send(20, 0.05)
    site.finish()
    assert len(worker.children()) == 3
    assert worker.output.count("leaves this worker as stock") == 1


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_strange_messages_count_at_a_sensible_estimate_and_are_never_unpickled(deploy, redis):
    site, client = deploy(), Redis.from_url(redis.url)
    trap = Trap(site.folder / "unpickled")
    client.lpush("celery", b"\xff\x00", b"[]", b'{"headers": 7}', b"[" * 9999, pickle.dumps(trap))
    site.send(1, 0, padding="x" * 5_000_000)
    site.send(1, 0, padding=trap, serializer="pickle")
    old = deploy(CELERY_TASK_PROTOCOL=1)
    old.send(1, 0)
    old.send(1, 0, padding=trap, serializer="pickle")
    status = site.tick()["celery"]
    assert (status["queued"], status["backlog_seconds"], status["formula"]) == (9, 9, 1)
    assert {part["task"]: part["queued"] for part in status["backlog"]} == {
        "short": 3, "(unknown)": 6,
    }  # fmt: skip
    assert not os.path.exists(trap.path)


@pytest.mark.parametrize("error", [-300, 300, -1e9, 1e300], ids=str)
def test_a_wrong_publishers_clock_does_not_send_the_pool_to_its_maximum(deploy, monkeypatch, error):
    site = deploy({"TASK_DURATIONS": {"short": 0.2}})
    site.worker("--autoscale=16,1")
    site.beat()
    site.until(lambda s: s["current"] == 1)
    site.ticks(2)
    monkeypatch.setattr("celery_qrot.stamp.time", Clock(error))
    site.send(50, 0.2)
    site.finish()
    site.ticks(2)
    rushes = "select count(*) from celery_qrot_decision where rule in ('deadline', 'maximum')"
    assert site.query(rushes) == [(0,)]
    assert site.query("select sum(started), sum(late) from celery_qrot_sample") == [(50, 0)]


class Clock:
    def __init__(self, error):
        self.time = lambda: time.time() + error


@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_other_pools_go_on_when_a_scaler_fails(deploy, fault):
    scaler = {"BACKEND": "tests.platform.Faulty", "OPTIONS": {"fault": fault, "token": "hunter2"}}
    broken = {"QUEUES": ["other"], "MAX_CONCURRENCY": 8, "SCALER": scaler}
    site = deploy({**BRISK, "POOLS": {"broken": broken, "celery": {}}})
    worker, beat = site.worker("-c", "4"), site.beat()
    size_becomes(worker, 1)
    scales_up_and_down(site, worker, 4)
    status = site.status("broken")
    assert status["state"] == "failing"
    assert "the scaler failed" in status["reason"]
    assert "hunter2" not in beat.output + str(status)


def test_a_redis_without_lpos_is_read_on_one_connection(deploy, tmp_path):
    with servers.Redis(tmp_path, "--rename-command", "LPOS", "") as old:
        site, client = deploy(broker=old.url), Redis.from_url(old.url)
        site.send(5, 1)
        site.beat()
        site.ticks(3)
        before = client.info()["total_connections_received"]
        assert [status["queued"] for status in site.ticks(3)] == [5] * 3
        assert client.info()["total_connections_received"] == before


def test_a_read_replica_router_does_not_stop_scaling(deploy, tmp_path):
    site = deploy(DATABASE_ROUTERS=["tests.platform.ReadReplica"])
    shutil.copy(site.database, tmp_path / "replica")
    site.settings["DATABASES"]["replica"] = sqlite(tmp_path / "replica")["default"]
    worker = site.worker("-c", "3")
    assert [site.tick()["celery"]["state"] for _ in range(2)] == ["scaling"] * 2
    size_becomes(worker, 1)


def test_ticks_never_make_a_sqlite_transaction_that_reads_and_then_writes_fail(deploy):
    site = deploy(broker="memory://", every=0.05)
    site.query("create table orders (id integer)")
    site.beat()
    site.ticks(2)
    with closing(sqlite3.connect(site.database, timeout=30, isolation_level=None)) as database:
        for _ in range(150):
            database.execute("begin")
            database.execute("select count(*) from orders").fetchall()
            time.sleep(0.01)  # The view's own work.
            database.execute("insert into orders values (1)")
            database.execute("commit")
            time.sleep(0.01)
    assert site.query("select count(*) from orders") == [(150,)]
    assert site.ticks(1)


def test_a_worker_whose_report_cannot_be_read_is_named_in_the_log(deploy):
    site = deploy()
    site.worker(
        "-c", "1", env=site.customised("import celery_qrot.worker.agent as m; m.Report = 0")
    )
    assert "w@test counts as silent" in site.manage("qrot_scale").stderr


def test_gevent_tasks_that_celery_lists_as_active_for_good_are_not_counted(deploy):
    site = deploy()
    escape = "import celery.worker.request as m; m.Request.on_failure = lambda *_, **__: 1 / 0"
    patched = f"from gevent import monkey; monkey.patch_all(); {escape}"
    site.steered("-P", "gevent", "-c", "20", env=site.customised(patched))
    for _ in range(30):
        site.app.send_task("fail", [0.1])
    wait_for(lambda: site.stats()["total"].get("fail") == 30)
    site.until(lambda status: (status["running"], status["queued"], status["current"]) == (0, 0, 1))


def test_many_workers_far_from_redis_are_all_heard_even_after_a_stall(deploy, redis):
    with servers.Proxy(redis.port, delay=0.005) as proxy, StandIns(redis.url, 250) as workers:
        site = deploy(broker=f"redis://127.0.0.1:{proxy.port}/0")
        site.beat()
        site.until(lambda status: status["current"] == 250)
        with workers.stalled():
            site.until(lambda status: status["current"] == 0)
        site.until(lambda status: status["current"] == 250)
        assert [status["current"] for status in site.ticks(3)] == [250] * 3
