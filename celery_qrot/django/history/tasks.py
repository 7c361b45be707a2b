"""Stored estimates."""

import json
from collections.abc import Mapping
from contextlib import suppress

from django.db import connections, router

from ...planning.durations import Estimate
from ...recording.store import TaskUpdate
from ...text import digest
from ..models import Task

DAY = 86400


def recent_work(worked: float, seen_at: float, now: float) -> float:
    return worked * 0.5 ** (max(0.0, now - seen_at) / DAY)


def load() -> dict[str, Estimate]:
    rows, estimates = Task.objects.filter(runs__gt=0).order_by("seen_at"), {}
    for name, text, runs, spread in rows.values_list("name", "points", "runs", "spread"):
        with suppress(ValueError, TypeError):  # One unreadable row is learned again.
            if points := tuple((float(s), float(weight)) for s, weight in json.loads(text)):
                estimates[name] = Estimate(points, runs, spread=spread)
    return estimates


def save(updates: Mapping[str, TaskUpdate], now: float) -> None:
    keys = {digest(name): name for name in updates}
    stored = Task.objects.filter(key__in=keys).values_list("key", "worked", "seen_at")
    before = {key: recent_work(worked, seen_at, now) for key, worked, seen_at in stored}
    rows = []
    for key, name in keys.items():
        _, in_use, worked = updates[name]
        recorded = updates[name].recorded or Estimate()
        rows.append(
            Task(
                key=key,
                name=name,
                points=json.dumps(recorded.points),
                runs=recorded.runs,
                mean=in_use.mean,
                spread=in_use.spread,
                source=in_use.source,
                worked=before.get(key, 0.0) + worked,
                seen_at=now,
            )
        )
    features = connections[router.db_for_write(Task)].features
    Task.objects.bulk_create(
        rows,
        update_conflicts=True,
        update_fields=["points", "runs", "mean", "spread", "source", "worked", "seen_at"],
        unique_fields=["key"] if features.supports_update_conflicts_with_target else None,
    )
