import threading

import pytest
from redis import Redis
from werkzeug import Response

from ..appsignal import TOKEN, graphql, rest


@pytest.fixture
def build(deploy, httpserver):
    def build(handler, **options):
        path = "/graphql" if options.get("API") else "/api/v2/metrics/list"
        httpserver.expect_request(path, "POST").respond_with_handler(handler)
        account = {"APP_ID": "app", "TOKEN": TOKEN, "URL": httpserver.url_for("/"), **options}
        return deploy({"APPSIGNAL": account, "POOLS": {"celery": {}}})

    return build


def estimates(status):
    return {part["task"]: (part["estimate"], part["source"]) for part in status["backlog"]}


@pytest.mark.parametrize(("handler", "api"), [(rest, {}), (graphql, {"API": "graphql"})])
def test_the_first_tick_uses_appsignals_means_and_the_next_its_cache(
    build, redis, httpserver, handler, api
):
    site, client = build(handler, **api), Redis.from_url(redis.url)
    site.send(1, 0.3)
    client.lpush("celery", *[client.lindex("celery", 0)] * 7499)
    assert site.tick()["celery"]["formula"] == 75
    client.delete("celery")
    site.send(1, 0)
    site.send(1, 0, "long")
    assert estimates(site.tick()["celery"]) == {"short": (0.3, "appsignal"), "long": (1, "default")}
    assert len(httpserver.log) == 1


@pytest.mark.parametrize(("prefer", "source"), [(False, "recorded"), (True, "appsignal")])
def test_recordings_take_over_unless_appsignal_is_preferred(build, prefer, source):
    site = build(rest, PREFER=prefer)
    site.worker("-c", "1")
    site.send(25, 0)
    site.finish()
    site.tick()
    assert site.query("select source from celery_qrot_task") == [(source,)]


def test_ticks_go_on_while_appsignal_hangs(build):
    release = threading.Event()
    site = build(lambda request: release.wait(120) and rest(request))
    site.send(1, 0)
    site.beat()
    try:
        assert estimates(site.ticks(4)[-1]) == {"short": (1, "default")}
    finally:
        release.set()
    site.until(lambda status: estimates(status) == {"short": (0.3, "appsignal")})


def test_a_failure_is_shown_once_and_the_token_nowhere(build):
    site = build(lambda request: Response(f"{request.url} is refused", 401), API="graphql")
    beat = site.beat("-l", "debug")
    site.until(lambda status: "refused the token" in status["notice"])
    site.ticks(3)
    assert beat.output.count("refused the token") == 1
    doctor = site.manage("qrot_doctor")
    assert "FAULT   AppSignal gave no durations: it refused the token" in doctor.stdout
    assert TOKEN not in beat.output + doctor.stdout + doctor.stderr
    assert TOKEN.encode() not in site.database.read_bytes()
