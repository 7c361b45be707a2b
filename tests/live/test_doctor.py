"""Each finding, caused for real."""

import re
import sqlite3
import time
from contextlib import closing

import pytest

from .. import servers
from ..servers import wait_for
from ..site import WITHOUT_THE_APP, sqlite

FAULTY = {"BACKEND": "tests.platform.Faulty", "OPTIONS": {"fault": "raises", "token": "hunter2"}}


def finds(site, *patterns, **settings):
    result = site.manage("qrot_doctor", **settings)
    for pattern in patterns:
        assert re.search(f"^{pattern}.*\n +Fix: .", result.stdout, re.M), (
            result.stdout + result.stderr
        )
    assert result.returncode == any(pattern.startswith("FAULT") for pattern in patterns)
    assert "hunter2" not in result.stdout + result.stderr


def test_a_healthy_set_up_passes_until_ticks_stop(deploy):
    site = deploy()
    site.worker("-c", "2")
    site.tick()
    finds(site)
    site.query("update celery_qrot_pool set status = json_set(status, '$.at', ?)", time.time() - 99)
    finds(site, "FAULT +Pool celery last ticked")


def test_a_threads_worker_passes_but_a_dead_pool_with_tasks_does_not(deploy):
    site = deploy()
    site.worker("-P", "threads")
    with site.worker("-c", "1", "-Q", "reports", name="reports"):
        site.tick()
    finds(site, "warning +Worker w@test is left alone")
    site.send(1, 0, queue="reports")
    finds(site, "FAULT +Queue reports has tasks but no worker")


def test_a_locked_database_is_not_taken_for_stopped_ticks(deploy):
    site = deploy()
    site.worker("-c", "1")
    site.tick()
    site.query("update celery_qrot_pool set status = json_set(status, '$.at', ?)", time.time() - 99)
    with closing(sqlite3.connect(site.database)) as database:
        database.execute("begin immediate")
        finds(site, "FAULT +The database is locked")


def test_bad_settings(deploy):
    finds(deploy({"TARGET_WAIT": 0}, "memory://"), "FAULT .*TARGET_WAIT")


def test_no_database_and_no_broker(deploy, tmp_path):
    broker = f"redis://:hunter2@127.0.0.1:{servers.free_port()}"
    site = deploy(broker=broker, DATABASES=sqlite(tmp_path / "missing/db"))
    finds(site, "FAULT +The database cannot be reached", "FAULT +The broker cannot be read")


def test_no_migrations(deploy):
    finds(deploy(broker="memory://", migrated=False), "FAULT +Migrations are not applied")


def test_no_beat_entry_no_tick_and_no_worker(deploy):
    site = deploy(CELERY_BEAT_SCHEDULE={}, CELERY_TASK_ROUTES={"long": {"queue": "forgotten"}})
    site.send(1, 0, "long")
    finds(
        site,
        "FAULT +No beat entry",
        "FAULT +No tick has run",
        "FAULT +Pool celery has no workers",
        "FAULT +Queue forgotten has tasks but no worker",
    )


def test_faulty_workers(deploy):
    site = deploy({"POOLS": {"celery": {}}})
    skewed = site.customised("import time; real = time.time; time.time = lambda: real() + 1200")
    site.worker("-c", "1", name="stock", **WITHOUT_THE_APP)
    site.worker(
        "-P",
        "threads",
        "--prefetch-multiplier=0",
        name="threads",
        CELERY_WORKER_PREFETCH_MULTIPLIER=0,
    )
    site.worker("-c", "1", "-Q", "elsewhere", name="skewed", env=skewed)
    finds(
        site,
        "FAULT +Worker stock@test lacks the plugin",
        "warning +Worker threads@test is left alone",
        "warning +Worker threads@test has unlimited prefetch",
        "FAULT +Worker skewed@test has a clock that is 20 min off",
    )


def test_bounds_that_cannot_meet_the_target(deploy):
    site = deploy({"TARGET_WAIT": 0.5, "POOLS": {"celery": {"MIN_CONCURRENCY": 3}}})
    site.worker("-c", "1", name="a")
    site.worker("-c", "1", name="b")
    site.send(50, 100)
    wait_for(lambda: len(site.events("start")) == 2)
    site.tick()
    finds(
        site,
        r"warning +Pool celery needs \d+ slots for its target, but may have 2",
        "FAULT +Pool celery has MIN_CONCURRENCY above the 2",
    )


def test_no_remote_control_and_a_failing_scaler(deploy):
    pools = {"celery": {}, "fleet": {"QUEUES": ["b"], "MAX_CONCURRENCY": 5, "SCALER": FAULTY}}
    finds(
        deploy({"POOLS": pools}, CELERY_WORKER_ENABLE_REMOTE_CONTROL=False),
        "FAULT +Pool celery cannot be resized without remote control",
        "FAULT +Pool fleet cannot ask its workers for their size",
        "FAULT +Pool fleet cannot see its running tasks",
        "FAULT +Pool fleet: the scaler failed",
    )


@pytest.mark.parametrize("token", ["hunter2", ""])
def test_appsignal_without_rows_or_without_a_token(deploy, httpserver, token):
    httpserver.expect_request("/api/v2/metrics/list").respond_with_json({"rows": []})
    account = {"APP_ID": "app", "TOKEN": token, "URL": httpserver.url_for("/")}
    finding = "warning +AppSignal has durations for 0" if token else "FAULT .*TOKEN is not set"
    finds(deploy({"APPSIGNAL": account}, "memory://"), "FAULT +No tick", finding)
