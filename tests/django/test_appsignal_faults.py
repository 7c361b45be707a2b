import threading

import pytest
from werkzeug import Response

from celery_qrot import config
from celery_qrot.durations import appsignal
from celery_qrot.durations.cache import AppSignalCache

from ..appsignal import TOKEN, rest


def answering(body, status=200):
    return lambda request: Response(body, status)


def down(request):
    request.environ["werkzeug.socket"].shutdown(2)
    return Response()


def slow(request):
    threading.Event().wait(1)
    return Response()


def full_page(request):
    return rest(request, [("background", f"task{number}", 1.0) for number in range(5000)])


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (answering(TOKEN, 401), "refused the token"),
        (answering(TOKEN, 422), "could not process"),
        (answering("", 429), "rate limit"),
        (answering("", 500), "HTTP 500"),
        (answering(f"<html>{TOKEN}"), "not the expected JSON"),
        (answering('{"rows": [7]}'), "not the expected JSON"),
        (down, "could not be reached"),
        (slow, "did not answer"),
        (full_page, "full page"),
    ],
)
def test_a_fault_keeps_the_last_good_values_and_is_logged_once(
    httpserver, monkeypatch, caplog, handler, cause
):
    httpserver.expect_oneshot_request("/api/v2/metrics/list").respond_with_handler(rest)
    httpserver.expect_request("/api/v2/metrics/list").respond_with_handler(handler)
    feed = AppSignalCache(config.AppSignal(APP_ID="app", TOKEN=TOKEN, URL=httpserver.url_for("/")))
    feed.refresh(0, wait_for=30)
    if handler is slow:
        monkeypatch.setattr(appsignal, "TIMEOUT", 0.05)
    for hour in (1, 2):
        feed.refresh(3600 * hour, wait_for=30)
    assert feed.cached.means["short"].seconds == 0.3
    assert cause in feed.cached.problem
    assert caplog.text.count(cause) == 1
    assert TOKEN not in caplog.text + feed.cached.model_dump_json()


def test_pages_in_a_namespace_of_their_own_are_not_tasks(httpserver):
    rows = [("api", "GET /orders", 5.0), ("mail", "shop.send", 300.0), ("background", "b", 1.0)]
    httpserver.expect_request("/api/v2/metrics/list").respond_with_handler(lambda r: rest(r, rows))
    account = config.AppSignal(APP_ID="app", TOKEN=TOKEN, URL=httpserver.url_for("/"))
    assert set(appsignal.fetch(account, tasks={"shop.send"})[0]) == {"shop.send", "b"}
