import json
import time
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from celery_qrot.django.models import Sample
from celery_qrot.signals import decided

from .. import history, jobs

pytestmark = pytest.mark.django_db


def run(*arguments):
    call_command(*map(str, arguments), stdout=(output := StringIO()))
    return output.getvalue()


@pytest.fixture
def trace(tmp_path):
    rows = "".join(f"{index / 10},mail,0.8\n" for index in range(3000))
    (tmp_path / "trace.csv").write_text("enqueued_at,task,duration\n" + rows)
    return tmp_path / "trace.csv"


def test_status_prints_names_as_text():
    history.pool("[bold]注文\x1b[31m", queued=12)
    assert "[bold]注文\N{REPLACEMENT CHARACTER}[31m" in run("qrot_status")
    [pool] = json.loads(run("qrot_status", "--json"))["pools"].values()
    assert {"backlog_seconds", "current", "desired", "formula", "reason"} < set(pool)
    assert pool["queued"] == 12


def test_status_reports_a_configured_pool_before_any_tick(settings):
    assert "No tick" in run("qrot_status")
    settings.QROT = {"POOLS": {"main": {}}}
    assert json.loads(run("qrot_status", "--json"))["pools"]["main"]["state"] == "stale"


def test_simulate_compares_four_policies(trace):
    policies = json.loads(run("qrot_simulate", trace, "--json"))["policies"]
    assert list(policies) == ["qrot", "formula", "celery", "static"]
    assert policies["qrot"]["late_share"] == 0
    assert 1 <= policies["qrot"]["cost_ratio"] < 1.3
    assert policies["qrot"]["p95_wait"] < 0.25 < policies["formula"]["p95_wait"]
    options = ["--replica-concurrency", 4, "--broker", "rabbitmq", "--json"]
    on_replicas = json.loads(run("qrot_simulate", trace, *options))["policies"]["qrot"]
    assert on_replicas["launches"] >= 1
    assert on_replicas["peak_concurrency"] % 4 == 0
    assert "stock --autoscale" in run("qrot_simulate", trace, "--workers", 3)
    capped = run("qrot_simulate", trace, "--max-concurrency", 2, "--target-wait", 10)
    assert "target 10 s" in capped
    assert all(line.endswith(" 2") for line in capped.splitlines()[-4:])


def test_simulate_replays_a_pools_history_and_says_that_it_approximates():
    pool = history.pool(startup=0.1)
    Sample.objects.bulk_create(history.sample(pool, time.time() - ago) for ago in range(0, 600, 5))
    output = run("qrot_simulate", "--pool", "main", "--target-wait", 10)
    assert "1,200 jobs; target 10 s" in output
    assert "approximation" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a trace file"),
        (["missing.csv"], "cannot be read"),
        (["--pool", "other"], "No history for a pool named 'other'"),
        (["TRACE", "--interval", "0"], "above zero"),
        (["TRACE", "--interval", "0.00001"], "Raise --interval"),
        (["TRACE", "--startup", "-1"], "--startup must be"),
        (["TRACE", "--max-concurrency", "0"], "--max-concurrency must be"),
        (["TRACE", "--workers", "0"], "--workers must be"),
        (["TRACE", "--replica-concurrency", "500"], "--replica-concurrency must be"),
    ],
)
def test_simulate_names_what_is_wrong(trace, arguments, message):
    with pytest.raises(CommandError, match=message):
        run("qrot_simulate", *(trace if each == "TRACE" else each for each in arguments))


@pytest.mark.django_db(transaction=True)
def test_a_tick_is_recorded_and_signalled_even_if_a_receiver_raises(settings, caplog):
    settings.QROT = {"POOLS": {"main": {"QUEUES": ["signalled"]}}}
    heard = []

    def receiver(pool, status, **_):
        heard.append((pool, status["queued"]))
        raise RuntimeError

    decided.connect(receiver)
    jobs.app.set_current()
    for _ in range(3):
        jobs.noop.apply_async(queue="signalled")
    run("qrot_scale")
    run("qrot_scale")
    assert heard == [("main", 3)] * 2
    assert any(
        each.name == "celery_qrot" and "receiver failed" in each.message for each in caplog.records
    )
    assert Sample.objects.filter(queued=3).exists()
    with pytest.raises(CommandError, match="Choose from main"):
        run("qrot_scale", "--pool", "other")
