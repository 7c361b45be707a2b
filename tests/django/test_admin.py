import csv
import re
import time

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from celery_qrot.models import Decision, Pool, Sample, Task
from celery_qrot.templatetags.qrot import moment

from .. import history

pytestmark = pytest.mark.django_db

HOSTILE = "=1+1 <script>\"'</script> 注文"
ROOT = "/admin/celery_qrot/"


def page_of(pool):
    return f"{ROOT}pool/{pool.pk}/change/"


def pages(pool):
    lists = ("pool/", "decision/", "task/", "decision/export.csv")
    return [page_of(pool), *(ROOT + path for path in lists)]


@pytest.fixture
def staff(client):
    def log_in(*codenames):
        user = User.objects.create(username="staff", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client.force_login(user)
        return client

    return log_in


def test_a_first_visit_says_what_to_do_next(admin_client):
    assert "qrot_doctor" in admin_client.get(ROOT + "pool/").text


def test_a_configured_pool_is_listed_before_its_first_tick(admin_client, settings):
    settings.QROT = {"POOLS": {"reports": {}}}
    assert "reports" in admin_client.get(ROOT + "pool/").text


def test_bad_settings_are_shown_and_do_not_break_the_site(admin_client, settings):
    settings.QROT = {"DRY": True}
    assert "has no key" in admin_client.get(ROOT + "pool/").text


def test_a_pool_whose_ticks_stopped_is_stale(admin_client):
    history.pool(at=time.time() - 120)
    assert ">stale<" in admin_client.get(ROOT + "pool/").text


def test_staff_without_permission_see_nothing_and_change_nothing(staff):
    pool, client = history.pool("secret"), staff()
    for url in [*pages(pool), f"{ROOT}pool/{pool.pk}/history/", f"{ROOT}pool/{pool.pk}/delete/"]:
        assert client.get(url).status_code == 403, url
    assert client.post(page_of(pool), {"do": "pause"}).status_code == 403
    assert "celery_qrot" not in client.get("/admin/").text
    assert not Pool.objects.get().paused


def test_viewers_get_no_controls(staff):
    pool, client = history.pool(), staff("view_pool")
    assert "Controls" not in client.get(page_of(pool)).text
    assert client.post(page_of(pool), {"do": "pause"}).status_code == 403


def test_controls_are_applied_and_logged(staff):
    pool, client = history.pool(), staff("view_pool", "control_pool")
    until = time.time() // 60 * 60 + 3600
    client.post(page_of(pool), {"do": "pause"})
    client.post(page_of(pool), {"kind": "floor", "slots": 7, "until": moment(until)})
    pool.refresh_from_db()
    assert (pool.paused, pool.pinned_floor, pool.pinned_until) == (True, 7, until)
    for action in ("resume", "unpin"):
        client.post(page_of(pool), {"do": action})
    assert Pool.objects.filter(paused=False, pinned_floor=None).exists()
    logged = [entry.change_message.split()[0] for entry in LogEntry.objects.order_by("pk")]
    assert logged == ["Paused.", "Pinned", "Resumed.", "Removed"]


def test_a_bad_pin_names_the_cause(admin_client):
    form = {"kind": "size", "slots": 21, "until": "2001-01-01T00:00"}
    text = admin_client.post(page_of(history.pool()), form).text
    assert "Choose from 1 to 20" in text
    assert "in the future" in text
    assert Pool.objects.get().pinned_size is None


def test_names_stay_text(admin_client):
    part = {"task": HOSTILE, "queued": 1, "seconds": 1, "estimate": 1, "source": "default"}
    pool = history.pool(HOSTILE, reason=HOSTILE, backlog=[part])
    history.decision(pool, time.time(), reason=HOSTILE).save()
    Task.objects.create(name=HOSTILE, mean=1, spread=0, source="recorded", seen_at=0)
    *html, export = (admin_client.get(url) for url in pages(pool))
    for response in html:
        assert '<script>"' not in response.text
        assert "&lt;/script&gt; 注文" in response.text
    [row] = csv.DictReader(export.getvalue().decode("utf-8-sig").splitlines())
    assert row["pool"] == row["reason"] == "'" + HOSTILE


def test_history_is_filtered_on_the_page_and_in_the_export(admin_client):
    pool = history.pool()
    history.decision(pool, time.time(), reason="It grew", reached=6).save()
    history.decision(pool, time.time(), reason="It shrank", desired=1).save()
    history.decision(pool, time.time() - 7200, reason="It grew long ago").save()
    for path in ("", "export.csv"):
        text = admin_client.get(f"{ROOT}decision/{path}?kind=gt&last=1h").getvalue().decode()
        assert re.findall("It [a-z ]+", text) == ["It grew"]
    assert "Reached 6" in admin_client.get(ROOT + "decision/").text


def test_peaks_survive_downsampling_and_gaps_show(admin_client):
    pool, now = history.pool(), time.time()
    ticks = [*range(0, 3600, 5), *range(40_000, 43_600, 5)]
    Sample.objects.bulk_create(
        history.sample(pool, now - ago, size=17 if ago == 500 else 4, late=ago < 720)
        for ago in ticks
    )
    timeline = admin_client.get(page_of(pool), {"range": "24h"}).context["timeline"]
    assert sum("of 17 slots" in values for *_, values in timeline["columns"]) == 1
    assert timeline["charts"][1]["series"][1]["path"].count("M") == 2
    assert (timeline["on_time"], timeline["used"], timeline["at_maximum"]) == (
        "99%",
        "8.00",
        "40.00",
    )


def test_tasks_show_their_share_of_worker_time(admin_client):
    for name, worked in (("a", 30), ("b", 10)):
        fields = {"mean": 2, "spread": 0.5, "source": "recorded", "seen_at": time.time()}
        Task.objects.create(key=name, name=name, worked=worked, **fields)
    assert re.findall(r"\d+\.0%", admin_client.get(ROOT + "task/").text) == ["75.0%", "25.0%"]


def test_the_number_of_queries_does_not_grow_with_the_data(admin_client):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert all(admin_client.get(url).getvalue() for url in pages(first))
        return len(captured)

    first = history.pool()
    before = queries()
    for name in "abcdefgh":
        pool = history.pool(name)
        Decision.objects.bulk_create(history.decision(pool, at) for at in range(20))
        Task.objects.create(key=name, name=name, mean=1, spread=0, source="default", seen_at=0)
    assert queries() == before
