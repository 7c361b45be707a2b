import asyncio
import time
from unittest.mock import Mock

import pytest
from django.db import Error
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from .. import history

pytestmark = pytest.mark.django_db


def scrape(client, token="hunter2"):
    return client.get("/qrot/metrics", headers={"Authorization": f"Bearer {token}"})


def values(response):
    families = text_string_to_metric_families(response.text)
    return {(s.name, s.labels.get("pool")): s.value for family in families for s in family.samples}


@pytest.mark.parametrize(("ours", "offered"), [(None, "None"), ("", ""), ("hunter2", "hunter")])
def test_the_view_is_closed_without_its_token(client, settings, ours, offered):
    settings.QROT = {"METRICS_TOKEN": ours}
    assert scrape(client, offered).status_code == 401


def test_the_view_serves_each_pool_and_leaves_out_what_is_unknown(client, settings):
    settings.QROT = {"METRICS_TOKEN": "hunter2"}
    history.pool(odd := 'a"}\\注', queued=12, desired=9)
    history.pool("blind", observed=False, rule="error", at=time.time() - 100)
    history.pool("retired", at=time.time() - 7200)
    found = values(scrape(client))
    assert found["qrot_pool_queued_tasks", odd] == 12
    assert found["qrot_pool_desired_concurrency", odd] == 9
    assert found["qrot_pool_stale", "blind"] == 1
    assert found["qrot_pool_last_tick_success", "blind"] == 0
    assert ("qrot_pool_queued_tasks", "blind") not in found
    assert "retired" not in {pool for _, pool in found}


def test_the_middleware_counts_by_route_under_wsgi_and_asgi(client, async_client):
    def worked():
        labels = {"route": "/static/<path:path>"}
        return REGISTRY.get_sample_value("qrot_http_worked_seconds_total", labels) or 0

    before = worked()
    client.get("/static/one")
    between = worked()
    asyncio.run(async_client.get("/static/two"))
    assert before < between < worked() == worked()


def test_a_database_that_is_down_is_a_metric_and_not_an_error(client, settings, monkeypatch):
    settings.QROT = {"METRICS_TOKEN": "hunter2"}
    monkeypatch.setattr("django.db.backends.utils.CursorWrapper.execute", Mock(side_effect=Error))
    assert values(scrape(client)) == {("qrot_database_up", None): 0}


def test_a_pool_that_ticks_pass_over_has_no_series(client, settings):
    settings.QROT = {"METRICS_TOKEN": "hunter2"}
    history.pool("removed", at=time.time() - 200)
    history.pool("main", states=["cores full"])
    assert 'qrot_pool_held_back{limit="cores",pool="main"} 1' in scrape(client).text
    assert "removed" not in scrape(client).text
