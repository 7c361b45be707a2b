from datetime import timedelta

import pytest
from django.core.checks import run_checks

from celery_qrot.django.settings import config


def pool(**keys):
    return {"POOLS": {"main": keys}}


def scaled(backend, **options):
    return pool(MAX_CONCURRENCY=5, SCALER={"BACKEND": backend, "OPTIONS": options})


@pytest.mark.parametrize(
    ("qrot", "number", "words"),
    [
        ({"TARGET_WIAT": 5}, 1, "Did you mean TARGET_WAIT?"),
        (pool(max_concurrency=5), 1, "Did you mean MAX_CONCURRENCY?"),
        ({"TARGET_WAIT": 0}, 2, "QROT['TARGET_WAIT'] should be greater than 0"),
        ({"TARGET_WAIT": float("nan")}, 2, "QROT['TARGET_WAIT']"),
        ({"TARGET_WAIT": True}, 2, "number of seconds"),
        (["TARGET_WAIT"], 2, "QROT should be a valid dictionary"),
        (pool(QUEUES="celery"), 2, "list of queue names"),
        (pool(QUEUES={"a": -1}), 2, "['QUEUES']['a']"),
        (pool(FLOORS=[{"CRON": "9am", "DURATION": 1, "MIN_CONCURRENCY": 1}]), 2, "five fields"),
        ({"APPSIGNAL": {"TIMEFRAME": "R2H", "TOKEN": "hunter2"}}, 2, "one of R1H"),
        ({"APPSIGNAL": {"TOKEN": ["hunter2"]}}, 2, "['TOKEN']"),
        (pool(MIN_CONCURRENCY=9, MAX_CONCURRENCY=2), 3, "MIN_CONCURRENCY above MAX_CONCURRENCY"),
        (pool(SCALER={"BACKEND": "x"}), 3, "Set MAX_CONCURRENCY"),
        ({"POOLS": {"a": {}, "b": {}}}, 3, "same QUEUES"),
        ({"ALERT_WEBHOOK": "hunter2"}, 2, "should be a URL"),
        ({"ALERT_WEBHOOK": "https://host:hunter2/path"}, 2, "should be a URL"),
        ({"MAX_TOTAL_CONCURRENCY": 2, **pool(MIN_CONCURRENCY=3)}, 3, "more than MAX_TOTAL"),
        (scaled("no.such.Scaler"), 4, "No module named"),
        (scaled("json.JSONDecoder"), 4, "not a complete ReplicaScaler"),
        (scaled("celery_qrot.scalers.heroku.Heroku", token="hunter2"), 4, "'app'"),
    ],
)
def test_a_bad_setting_is_a_numbered_check_that_names_the_key(settings, qrot, number, words):
    settings.QROT = qrot
    [error] = run_checks()
    assert error.id == f"celery_qrot.E00{number}"
    assert words in str(error)
    assert error.hint
    assert "hunter2" not in str(error)


def test_each_queue_has_the_most_specific_target(settings):
    queues = {"a": timedelta(minutes=2), "b": None}
    settings.QROT = {"TARGET_WAIT": 7, **pool(QUEUES=queues, TARGET_WAIT=9)}
    assert [config().target_for(queue) for queue in "abc"] == [120, 9, 7]


def test_a_queues_own_target_comes_before_a_pattern_and_before_its_pools(settings):
    targets = {"host-*": 60, "host-7": 90, "urgent": 5}
    settings.QROT = {"QUEUE_TARGETS": targets, **pool(QUEUES=["urgent", "mail"], TARGET_WAIT=9)}
    queues = ("host-1", "host-7", "urgent", "mail", "other")
    assert [config().target_for(queue) for queue in queues] == [60, 90, 5, 9, 30]


def test_appsignal_is_read_from_the_environment(settings, monkeypatch):
    monkeypatch.setenv("APPSIGNAL_APP_ID", "app")
    monkeypatch.setenv("APPSIGNAL_API_TOKEN", "hunter2")
    settings.QROT = {"APPSIGNAL": {"API": "graphql"}}
    assert config().appsignal.app_id == "app"
    assert config().appsignal.token.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(config())
