"""Stored estimates."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from django.db import connections, router

from ..models import Task
from ..planning.durations import Estimate
from ..text import digest

DAY = 86400


class TaskUpdate(NamedTuple):
    recorded: Estimate
    in_use: Estimate
    worked: float


def recent_work(worked: float, seen_at: float, now: float) -> float:
    return worked * 0.5 ** (max(0.0, now - seen_at) / DAY)


def load() -> dict[str, Estimate]:
    rows = Task.objects.filter(runs__gt=0).order_by("seen_at").values_list("name", "points", "runs")
    return {
        name: Estimate(tuple(map(tuple, json.loads(points))), runs) for name, points, runs in rows
    }


def save(updates: Mapping[str, TaskUpdate], now: float) -> None:
    keys = {digest(name): name for name in updates}
    stored = Task.objects.filter(key__in=keys).values_list("key", "worked", "seen_at")
    before = {key: recent_work(worked, seen_at, now) for key, worked, seen_at in stored}
    rows = []
    for key, name in keys.items():
        recorded, in_use, worked = updates[name]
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
