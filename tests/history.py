"""Builds stored history without running ticks."""

import time

from celery_qrot.django.models import Decision, Pool, Sample
from celery_qrot.recording.status import Status
from celery_qrot.text import digest


def pool(name="main", **status):
    usual = {"at": time.time(), "state": "scaling", "observed": True, "target": 30}
    status = Status(**{**usual, "minimum": 1, "maximum": 20, "current": 4, "desired": 4, **status})
    return Pool.objects.create(
        key=digest(name), name=name, ticked_at=status.at, status=status.model_dump_json()
    )


def sample(pool, at, seconds=5, **fields):
    levels = {"size": 4, "busy": 3, "minimum": 1, "maximum": 20, "queued": 9, "backlog": 6}
    rates = {
        "slot_seconds": 4,
        "saved_seconds": 16,
        "worked": 3,
        "arrived": 2,
        "arrived_work": 3,
        "started": 2,
    }
    totals = {name: rate * seconds for name, rate in rates.items()}
    fields = {**levels, **totals, "wait": 3, "target": 30, "late": 0, **fields}
    return Sample(pool=pool, at=int(at), seconds=seconds, **fields)


def decision(pool, at, **fields):
    sizes = {"current": 4, "desired": 6, "formula": 5, "running": 3, "queued": 500}
    rest = {"backlog_seconds": 150, "oldest_wait": 4, "dry_run": False, "rule": "deadline"}
    reason = "4 → 6: 500 tasks (150 s of work) must start within 26 s"
    return Decision(pool=pool, at=at, **{**sizes, **rest, "reason": reason, **fields})
