"""The controller in this process, with made-up workers."""

import logging
from datetime import timedelta
from itertools import count
from threading import Event
from unittest.mock import Mock

import pytest
from django.utils import timezone

from celery_qrot.django.controller import controller_for
from celery_qrot.django.models import Decision, Incident, Pool, Sample, Task, WaitTotals
from celery_qrot.django.store import DatabaseStore
from celery_qrot.django.views import PoolCollector
from celery_qrot.worker.report import Tally

from ..jobs import app
from ..rig import Platform, Rig, report

pytestmark = pytest.mark.django_db


def test_a_thousand_hosts_with_their_own_queues_leave_one_pool_and_no_incident():
    rig, hosts, footprints = Rig(), count(1000), []
    for _ in range(50):
        names = [f"host-{next(hosts)}" for _ in range(20)]
        rig.workers = [report(f"celery@{name}", ["celery", name]) for name in names]
        for worker, name in zip(rig.workers, names, strict=True):
            worker.tallies = [Tally("a", name, 1, 1, waits={0: 1})]
        rig.tick(gap=60)
        assert min(worker.allowance for worker in rig.workers) >= 8
        series = sum(len(family.samples) for family in PoolCollector().collect())
        sizes = len(Pool.objects.get().memory), len(WaitTotals.objects.get(at=0).counts)
        footprints.append((series, *sizes))
    assert all(last < 1.1 * then for last, then in zip(footprints[-1], footprints[20], strict=True))
    assert Pool.objects.get().name == "celery"
    assert (Task.objects.count(), Incident.objects.count()) == (1, 0)
    assert Sample.objects.count() == 50 >= Decision.objects.count()


def test_a_hosts_own_backlog_grows_that_host():
    rig = Rig(*(report(f"w@h{n}", ["celery", f"host-{n}"]) for n in (1, 2)))
    rig.queue(700, queue="host-2")
    rig.tick()
    assert rig.workers[0].allowance < 10 < 25 < rig.workers[1].allowance


def test_patterns_name_a_pool_and_naming_a_found_pool_keeps_its_history():
    workers = [report(name, ["celery", f"host-{name}"]) for name in "xy"]
    rig = Rig(*workers)
    rig.tick(3)
    rig.controller.close()
    named = Rig(*workers, POOLS={"main": {"QUEUES": ["celery", "host-*"]}})
    named.now = rig.now
    assert len(named.tick(pool="main").workers) == 2
    assert (
        Sample.objects.filter(pool=Pool.objects.get(name="main")).count()
        == Sample.objects.count()
        == 4
    )


def test_a_pool_retires_when_its_workers_and_work_are_gone_and_not_before():
    rig = Rig(report(), report("old", ["reports"]))
    rig.tick()
    rig.workers.pop()
    assert rig.tick(12, "reports").state == "retired"
    assert not Incident.objects.exists()
    rig.queue(3, queue="reports")
    assert rig.tick(40, "reports", gap=120).state == "failing"
    assert Incident.objects.get().kind == "stranded"


def test_a_workers_own_forks_do_not_bury_the_history():
    rig = Rig(worker := report())
    for size in (1, 5, 2, 7, 1, 3):
        worker.size = worker.live = size
        rig.tick()
    assert worker.allowance == 8
    assert Decision.objects.count() == 1


def test_a_dry_run_loop_never_keeps_another_process_from_scaling():
    rig = Rig(report())
    look = rig.another(DatabaseStore(rig.config), dry_run=True, owner="look")
    look.tick()
    assert rig.sent == []
    assert rig.tick().state == "scaling"
    assert look.tick()["celery"].state == "dry run"
    assert (look.followed, len(rig.sent)) == (["celery"], 1)


def test_a_silent_workers_slots_are_not_given_to_another():
    rig = Rig(
        report("a", ceiling=12), report("b", ceiling=12), POOLS={"celery": {"MAX_CONCURRENCY": 12}}
    )
    rig.queue(5000)
    rig.tick(2)
    rig.silent.add("b")
    rig.tick(2)
    assert [worker.limit for worker in rig.workers] == [6, 6]


def test_the_budget_counts_replicas_and_workers_that_cannot_be_resized():
    threads = report("t", ["threads"], 10, floor=10, size=10, allowance=10, fixed_because="threads")
    pool = {"REPLICA_CONCURRENCY": 4}
    rig = Rig(
        threads, report("p", ["mail"]), platform=Platform(), pool=pool, MAX_TOTAL_CONCURRENCY=30
    )
    for queue in ("celery", "mail"):
        rig.queue(5000, queue=queue)
    assert rig.tick(3).state == "out of budget"
    assert min(4 * rig.platform.replicas, rig.workers[1].limit) >= 4
    assert 10 + 4 * rig.platform.replicas + rig.workers[1].limit == 30


def test_runs_far_apart_take_no_long_lease():
    rig = Rig(report())
    rig.tick(3, gap=2400)
    assert rig.sent[-1].arguments["lease"] == 30
    rig.tick(3, gap=900)
    assert rig.sent[-1].arguments["lease"] <= 200
    assert Pool.objects.get().lease_until < timezone.now() + timedelta(hours=1, seconds=210)


def test_one_pools_unreadable_state_or_failing_plan_stops_nothing_else(caplog):
    rig = Rig(report(), broken := report("b", ["other"]))
    rig.tick()
    Pool.objects.update(memory='{"version": 2, "at": "never"}', status="[")
    Task.objects.create(key="k", name="a", points="{", runs=1, mean=1, spread=0, seen_at=0)
    rig.restart()
    assert rig.tick().state == "scaling"
    assert "starting afresh" in caplog.text
    broken.rate_limits = {"a": None}
    assert rig.tick().state == "scaling"
    assert rig.statuses["other"].error.startswith("planning failed")


def test_a_wait_never_outlasts_an_expiry_or_what_the_broker_tolerates():
    def replicas(hold_limit=None, lifetime=None, **facts):
        Pool.objects.all().delete()
        pool = {"REPLICA_CONCURRENCY": 4, "TARGET_WAIT": 900}
        rig = Rig(report(ceiling=4), platform=Platform(1), pool=pool, TASK_DURATIONS={"short": 30})
        rig.hold_limits = {"celery": hold_limit} if hold_limit else {}
        rig.workers[0].tallies = [Tally("short", "celery", 1, lifetime=lifetime)]
        rig.queue(60, **{name: rig.now + seconds for name, seconds in facts.items()})
        return rig.tick().replicas

    assert replicas() == 1
    assert min(replicas(hold_limit=120), replicas(lifetime=90), replicas(expires=90)) > 8


def test_an_older_worker_is_sent_only_what_it_understands():
    rig = Rig(report(protocol=1))
    rig.tick()
    assert rig.sent[0].arguments == {"max": 8, "min": 8, "lease": 30, "owner": "rig"}


def test_a_reason_agrees_with_its_inputs_and_a_shrink_reads_as_one():
    rig = Rig(report(size=30, live=30, allowance=30, busy=2), TASK_DURATIONS={"short": 1})
    rig.queue(400)
    status = rig.tick()
    assert status.reason == (
        f"30 → {status.desired}, which is enough: the next {status.queued} tasks "
        f"(about {status.backlog_seconds:.0f} s of work) must start within 25 s"
    )


def test_one_outage_gives_one_opening_and_one_closing_notice_through_a_restart(httpserver, caplog):
    httpserver.expect_request("/hunter2", "POST").respond_with_data("ok")
    caplog.set_level(logging.DEBUG, "urllib3")
    rig = Rig(report(), ALERT_WEBHOOK=httpserver.url_for("/hunter2"))
    rig.tick(2)
    rig.failure = ConnectionError("<!channel> refused")
    assert not rig.tick(10).observed
    rig.restart()
    rig.tick(10)
    rig.failure = None
    rig.queue(5000, waited=100)  # The outage leaves a late backlog, which is the same incident.
    rig.tick(20)
    rig.queue(0)
    rig.tick(10)
    rig.restart()
    opened, closed = (request.json["text"] for request, _ in httpserver.log)
    assert opened.startswith("Incident in pool celery: Scaling is failing")
    assert "&lt;!channel&gt;" in opened
    assert closed.startswith("Resolved in pool celery")
    assert Incident.objects.get().closed_at
    assert [each.levelname for each in caplog.records].count("ERROR") == 1
    assert not any("hunter2" in r.getMessage() for r in caplog.records if r.name != "werkzeug")
    assert not Decision.objects.get(rule="error").observed


@pytest.mark.parametrize(("ceiling", "kind"), [(4, "limit"), (10_000, "late")])
def test_lateness_is_an_incident_only_if_it_lasts(ceiling, kind):
    rig = Rig(report(ceiling=ceiling))
    for ticks, incidents in ((6, []), (14, [kind])):
        rig.queue(100, waited=40)
        rig.tick(ticks)
        rig.queue(0)
        rig.tick(8)
        assert [each.kind for each in Incident.objects.all()] == incidents


def test_ticks_go_on_while_the_webhook_hangs_and_admins_are_mailed(
    monkeypatch, settings, mailoutbox
):
    posting, release = Event(), Event()
    post = Mock(
        side_effect=lambda *_, **__: (posting.set(), release.wait(60), Mock(status_code=200))[2]
    )
    monkeypatch.setattr("requests.post", post)
    monkeypatch.setattr(logging.getLogger("celery_qrot.incidents"), "handlers", [])
    settings.ADMINS = ["ops@example.com"]
    controller_for(app)
    rig = Rig(ALERT_WEBHOOK="http://127.0.0.1/unused")
    rig.queue(1)
    rig.tick(8)
    assert posting.wait(60)
    assert rig.tick(2).stranded == 1
    release.set()
    assert ["no worker to run them" in mail.subject for mail in mailoutbox] == [True]
