import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from django.core.management import call_command
from django.db.models import Max, Sum

from celery_qrot.django.history import leases, retention, tasks
from celery_qrot.django.models import Decision, Pool, Sample, Task
from celery_qrot.planning.durations import Estimate
from celery_qrot.planning.foresight import Calendar
from celery_qrot.recording.store import TaskUpdate

from .. import history
from ..rig import Rig, report

pytestmark = pytest.mark.django_db

DAY = 86400


def test_the_migration_matches_the_models():
    call_command("makemigrations", "celery_qrot", check=True, dry_run=True)


def test_a_lease_has_one_owner_until_it_is_released_or_runs_out():
    def owner(claimant, seconds=60):
        return leases.claim(["main"], claimant, seconds)[0].owner

    assert [owner("a"), owner("b")] == ["a", "a"]
    leases.release("a")
    assert [owner("b", -1), owner("c")] == ["b", "c"]


def test_names_that_differ_only_in_case_are_kept_apart():
    assert len(leases.claim(["mail", "Mail", "メール📧"], "a", 60)) == 3


def test_estimates_are_stored_and_replaced():
    for seconds in (1.0, 2.5):
        estimate = Estimate().learn([(seconds, 3)])
        tasks.save({"a": TaskUpdate(estimate, estimate, 10)}, now=0)
    assert tasks.load() == {"a": estimate}
    assert Task.objects.get().worked == 20


def test_old_ticks_become_minutes_that_keep_peaks_and_totals():
    pool, now = history.pool(), time.time() // 60 * 60
    Sample.objects.bulk_create(
        history.sample(pool, now - DAY + second, wait=second) for second in range(0, 600, 5)
    )
    before = Sample.objects.aggregate(Max("wait"), Sum("started"), Sum("seconds"))
    retention.tidy_pool(pool.pk, now, days=14)
    assert Sample.objects.count() == 10
    assert Sample.objects.aggregate(Max("wait"), Sum("started"), Sum("seconds")) == before


def test_what_is_older_than_the_history_or_past_its_limits_is_pruned(monkeypatch):
    monkeypatch.setattr(retention, "MOST_ROWS", 3)
    monkeypatch.setattr(retention, "MOST_TASKS", 2)
    pool, now = history.pool(), time.time()
    history.pool("gone", at=now - 15 * DAY)
    Sample.objects.bulk_create(history.sample(pool, now - days * DAY) for days in (1, 15))
    Decision.objects.bulk_create(history.decision(pool, now - age) for age in range(5))
    for at, name in enumerate("abc"):
        Task.objects.create(key=name, name=name, mean=1, spread=0, seen_at=at)
    retention.tidy_pool(pool.pk, now, days=14)
    retention.tidy_rest(now, days=14)
    assert [model.objects.count() for model in (Pool, Sample, Decision)] == [1, 1, 3]
    assert sorted(Task.objects.values_list("name", flat=True)) == ["b", "c"]


@pytest.mark.parametrize(
    ("utc", "minimum"),
    [("04 07:59", 1), ("04 08:00", 8), ("04 09:59", 8), ("04 10:01", 1), ("03 08:30", 1)],
)
def test_a_recurring_floor_holds_for_its_duration_in_celerys_time_zone(utc, minimum):
    floor = {"CRON": "0 9 * * mon-fri", "DURATION": 7200, "MIN_CONCURRENCY": 8}
    rig = Rig(report(), POOLS={"celery": {"FLOORS": [floor]}})
    rig.calendar = lambda now: Calendar(ZoneInfo("Europe/Amsterdam"))
    rig.now = datetime.fromisoformat(f"2027-01-{utc}:25").replace(tzinfo=UTC).timestamp()
    rig.tick()
    assert rig.sent[-1].arguments["min"] == minimum
