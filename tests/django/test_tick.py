"""The controller in this process, with made-up workers."""

import time
from contextlib import closing
from itertools import count

import pytest

from celery_qrot.controller import Controller
from celery_qrot.controller.survey import Survey, Surveyor
from celery_qrot.models import Decision, Pool
from celery_qrot.views import PoolCollector

from ..jobs import app
from .test_fleet import replica

pytestmark = pytest.mark.django_db(transaction=True)


def test_series_and_rows_stay_bounded_as_a_thousand_host_names_come_and_go(monkeypatch):
    hosts, now, footprints = count(1000), time.time(), []
    monkeypatch.setattr(
        Surveyor, "survey", lambda *_: Survey(reports=[replica(next(hosts)) for _ in range(20)])
    )
    with closing(Controller(app)) as controller:
        for tick in range(50):
            monkeypatch.setattr(time, "time", lambda tick=tick: now + 60 * tick)
            controller.tick()
            series = sum(len(family.samples) for family in PoolCollector().collect())
            footprints.append((series, len(Pool.objects.get().memory)))
    assert footprints[-1][0] == footprints[0][0]
    assert footprints[-1][1] < 1.1 * footprints[20][1]


def test_quiet_ticks_do_not_bury_the_history(monkeypatch):
    monkeypatch.setattr(Surveyor, "survey", lambda *_: Survey(reports=[replica(1)]))
    with closing(Controller(app)) as controller:
        for _ in range(10):
            controller.tick()
    assert Decision.objects.count() == 1


def test_a_dry_run_loop_never_keeps_another_process_from_scaling(monkeypatch):
    monkeypatch.setattr(Surveyor, "survey", lambda *_: Survey(reports=[replica(1)]))
    with closing(Controller(app, dry_run=True)) as look, closing(Controller(app)) as beat:
        look.tick()
        assert beat.tick()["q"].state == "scaling"
        assert look.tick()["q"].state == "dry run"
        assert look.followed == ["q"]
