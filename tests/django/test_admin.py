import csv
import re
import time
from urllib.parse import quote

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from celery_qrot.django.models import Decision, Incident, Pool, Sample, Task
from celery_qrot.django.templatetags.qrot import moment

from .. import history
from ..rig import Rig, report

pytestmark = pytest.mark.django_db

HOSTILE = "=1+1 <script>\"'</script> 注文"
LOCAL = "%Y-%m-%dT%H:%M:%S"
ROOT = "/admin/celery_qrot/"


def page_of(pool):
    return f"{ROOT}pool/{pool.pk}/change/"


def pages(pool):
    lists = (
        "pool/",
        "decision/",
        "task/",
        "latetasks/?pool=" + quote(pool.name),
        "incident/",
        "decision/export.csv",
    )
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
    text = admin_client.get(ROOT + "pool/").text
    assert ">stale<" in text
    assert "Check beat" in text
    assert text.count(">unknown<") == 3


def test_after_the_clock_steps_back_dead_ticks_are_stale_and_of_unknown_age(admin_client):
    history.pool(at=time.time() + 3600)
    text = admin_client.get(ROOT + "pool/").text
    assert ">stale<" in text
    assert "s ago" not in text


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
    client.post(page_of(pool), {"kind": "floor", "slots": 7, "until": moment(until, LOCAL)})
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
    Incident.objects.create(pool=pool, kind="late", summary=HOSTILE, opened_at=1)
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
    assert sum("of 17 slots" in column["values"] for column in timeline["columns"]) == 1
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


def test_a_pause_names_who_did_it_and_hides_no_other_state(admin_client):
    pool = history.pool(state="failing", states=["failing", "dry run", "at its limit"])
    text = admin_client.post(page_of(pool), {"do": "pause"}, follow=True).text
    assert "Paused by admin" in text
    assert re.findall("qrot-state [^>]*>([^<]*)", text) == [
        "failing",
        "dry run",
        "at its limit",
        "paused",
    ]
    assert "Paused." in admin_client.get(f"{ROOT}pool/{pool.pk}/history/").text
    pin = {"kind": "floor", "slots": 7, "duration": 900}
    page = admin_client.post(page_of(pool), pin, follow=True)
    assert "when it is resumed" in page.text
    assert page.context["form"].initial == {"kind": "floor", "slots": 7}
    assert Pool.objects.get().pinned_until == pytest.approx(time.time() + 900, abs=60)
    assert "Europe/Amsterdam time" in page.text


def test_an_old_page_cannot_remove_a_newer_pin(admin_client):
    pool = history.pool()
    old = admin_client.post(page_of(pool), {"kind": "size", "slots": 3}, follow=True)
    admin_client.post(page_of(pool), {"kind": "size", "slots": 9})
    stale = {"do": "unpin", "shown": old.context["fingerprint"]}
    assert "Nothing was done" in admin_client.post(page_of(pool), stale, follow=True).text
    assert Pool.objects.get().pinned_size == 9


def test_with_its_worker_down_a_pool_keeps_its_bounds_for_pins(admin_client):
    rig = Rig(report(ceiling=8))
    rig.tick()
    rig.workers.clear()
    rig.tick(3)
    for slots in (0, 500):
        form = {"kind": "size", "slots": slots}
        assert "Choose from 1 to 8" in admin_client.post(page_of(Pool.objects.get()), form).text


def test_time_at_a_briefly_raised_maximum_or_in_an_outage_is_not_saved(admin_client):
    rig = Rig(worker := report(ceiling=8, size=8, live=8))
    rig.now -= 3 * 3600
    for minute in range(60):
        worker.ceiling = worker.size = worker.live = 16 if minute % 30 == 0 else 8
        rig.tick(3, gap=20)
    rig.workers.clear()
    rig.tick(30, gap=20)
    page = admin_client.get(page_of(Pool.objects.get()), {"range": "7d"})
    assert page.context["timeline"]["saved"] == "0%"
    assert page.context["timeline"]["step"] == "65 s"  # Three hours, not a sliver of seven days.


def test_what_a_broker_does_not_show_is_called_a_guess(admin_client):
    rig = Rig(report(), TASK_DURATIONS={"export": 9})
    rig.now -= 5
    rig.queue(40, task=None)
    rig.tick()
    assert "perhaps 40" in admin_client.get(page_of(Pool.objects.get())).text


def test_times_that_differ_read_differently(admin_client):
    history.pool(oldest_wait=149, target=120)
    assert re.search("149 s</span> / 120 s", admin_client.get(ROOT + "pool/").text)


def test_history_can_be_searched_and_filtered_by_rule_and_period(admin_client):
    pool, now = history.pool(), time.time()
    history.decision(pool, now - 7200, reason="It was early", rule="pace").save()
    (late := history.decision(pool, now, reason="It was late")).save()
    history.decision(pool, now, reason="It failed", rule="error", observed=False).save()
    hour_ago = moment(now - 3600, LOCAL)
    for query, found in {
        "q=early": ["It was early"],
        "rule=deadline": ["It was late"],
        f"to={hour_ago}": ["It was early"],
        f"from={hour_ago}&kind=gt": ["It was late"],
    }.items():
        for path in ("", "export.csv"):
            text = admin_client.get(f"{ROOT}decision/{path}?{query}").getvalue().decode()
            assert re.findall("It [a-z]+ ?[a-z]*", text) == found
    failed = admin_client.get(ROOT + "decision/?kind=error").text
    assert "Unknown" in failed
    assert "500 waiting" not in failed
    detail = f"{ROOT}decision/{late.pk}/change/"
    assert detail in admin_client.get(ROOT + "decision/").text
    assert moment(now) in admin_client.get(detail).text
    assert str(int(now)) not in admin_client.get(detail).text


def test_tasks_are_sorted_by_the_share_that_is_shown(admin_client):
    for name, worked, days in (("old", 1000, 8), ("new", 100, 0)):
        fields = {
            "mean": 2,
            "spread": 0.5,
            "source": "recorded",
            "seen_at": time.time() - days * 86400,
        }
        task = Task.objects.create(key=name, name=name, worked=worked, points="[[2, 1]]", **fields)
    for query, shares in {"": ["96.2%", "3.8%"], "?o=5": ["3.8%", "96.2%"]}.items():
        assert re.findall(r"\d+\.\d%", admin_client.get(f"{ROOT}task/{query}").text) == shares
    assert "[[" not in admin_client.get(f"{ROOT}task/{task.pk}/change/").text
