"""What was late and why, what was saved, and what to change."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from django.db.models import F, Sum

from ...planning.advice import advise
from ...planning.waits import quantile
from ...recording.status import Status
from ..models import LateTasks, Pool, Sample
from . import waits

MOST_LATE_ROWS = 100
HOURS_REPLAYED = 2  # The busiest.
SUMMED = ("seconds", "slot_seconds", "saved_seconds", "saved_megabyte_seconds", "arrived_work")
LATE_FIELDS = ("at", "task", "queue", "tasks", "longest_wait", "cause")


def report(pool: Pool, status: Status, start: float) -> dict[str, Any]:
    totals, start = waits.since(pool.pk, start)
    samples = Sample.objects.filter(pool=pool.pk, at__gt=start)
    sums = {name: Sum(name, default=0) for name in (*SUMMED, "started", "late")}
    by_hour: Any = samples.values(hour=F("at") - F("at") % 3600)
    hours = list(by_hour.annotate(**{f"all_{name}": each for name, each in sums.items()}))
    total = {name: sum(hour[f"all_{name}"] for hour in hours) for name in sums}
    late = LateTasks.objects.filter(pool=pool.pk, at__gt=start - 60)
    causes: dict[str, dict[str, int]] = {}
    for task, cause, count in late.values_list("task", "cause").annotate(Sum("tasks")):
        causes.setdefault(task, {})[cause] = count

    tasks, by_queue = {}, dict[str, Counter[str]]()
    for task, queues in totals.items():
        summary = _summary(_sum(queues.values()))
        if summary["started"]:
            tasks[task] = {**summary, "queues": sorted(queues), "causes": causes.get(task, {})}
        for queue, counts in queues.items():
            by_queue.setdefault(queue, Counter()).update(counts)
    megabytes = total["saved_megabyte_seconds"] / (total["seconds"] or 1)
    return {
        **_summary(_sum(by_queue.values())),
        "started": total["started"],
        "late": total["late"],
        "since": start,
        "target": status.target,
        "slot_hours": total["slot_seconds"] / 3600,
        "slot_hours_saved": total["saved_seconds"] / 3600,
        "memory_saved_mb": megabytes if megabytes or not total["saved_seconds"] else None,
        "causes": dict(_sum(causes.values())) if causes else {},
        "tasks": tasks,
        "queues": {queue: _summary(counts) for queue, counts in by_queue.items()},
        "late_tasks": list(late.order_by("-at").values(*LATE_FIELDS)[:MOST_LATE_ROWS]),
        **_recommended(samples, hours, status),
    }


def _recommended(samples: Any, hours: list[dict[str, float]], status: Status) -> dict[str, Any]:
    spans = []
    for hour in sorted(hours, key=lambda hour: -hour["all_arrived_work"])[:HOURS_REPLAYED]:
        within = samples.filter(at__gte=hour["hour"], at__lt=hour["hour"] + 3600).order_by("at")
        spans.append((hour["hour"], list(within.values_list("seconds", "arrived", "arrived_work"))))
    in_order = [span for _, part in sorted(spans) for span in part]
    advice = advise(in_order, status.target, status.maximum, status.interval + status.startup)
    return {
        "recommended_maximum": advice and advice.maximum,
        "recommended_target": advice and advice.target,
        "maximum": status.maximum,
    }


def _sum(parts: Iterable[Mapping[str, int]]) -> Mapping[str, int]:
    first, *others = [*parts] or [{}]
    return sum(map(Counter, others), Counter(first)) if others else first


def _summary(counts: Mapping[str, int]) -> dict[str, Any]:
    buckets = {int(key): count for key, count in counts.items() if key != waits.LATE}
    return {
        "started": sum(buckets.values()),
        "late": counts.get(waits.LATE, 0),
        "p50_wait": quantile(buckets, 0.5),
        "p95_wait": quantile(buckets, 0.95),
    }
