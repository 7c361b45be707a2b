"""What was late and why, what was saved, and what to change."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from django.db.models import Sum

from ...planning.advice import Span, advise
from ...planning.waits import quantile
from ...recording.status import Status
from ..models import REPORTED, LateTasks, Pool, Sample
from . import waits

MOST_LATE_ROWS = 100
HOURS_REPLAYED = 2  # Those with the most work among the busiest samples.
BUSIEST_SAMPLES = 120
LATE_FIELDS = ("at", "task", "queue", "tasks", "longest_wait", "cause")


def report(pool: Pool, status: Status, start: float) -> dict[str, Any]:
    totals, start = waits.since(pool.pk, start)
    samples = Sample.objects.filter(pool=pool.pk, at__gt=start)
    total = samples.aggregate(**{name: Sum(name, default=0) for name in REPORTED})
    late = LateTasks.objects.filter(pool=pool.pk, at__gt=start - 60)
    tasks, by_queue = {}, dict[str, list[Mapping[str, int]]]()
    for task, queues in totals.items():
        if (summary := _summary(_sum(queues.values())))["started"]:
            tasks[task] = {**summary, "queues": sorted(queues)}
        for queue, counts in queues.items():
            by_queue.setdefault(queue, []).append(counts)
    of_queues = {queue: _sum(parts) for queue, parts in by_queue.items()}
    megabytes = total["saved_megabyte_seconds"] / (total["seconds"] or 1)
    return {
        **_summary(_sum(of_queues.values())),
        "started": total["started"],
        "late": total["late"],
        "since": start,
        "target": status.target,
        "slot_hours": total["slot_seconds"] / 3600,
        "slot_hours_saved": total["saved_seconds"] / 3600,
        "memory_saved_mb": megabytes if megabytes or not total["saved_seconds"] else None,
        "tasks": tasks,
        "queues": {queue: _summary(counts) for queue, counts in of_queues.items()},
        "late_tasks": list(late.order_by("-at").values(*LATE_FIELDS)[:MOST_LATE_ROWS]),
        **_recommended(samples, status),
    }


def _recommended(samples: Any, status: Status) -> dict[str, Any]:
    hours: Counter[float] = Counter()
    busiest = samples.order_by("-arrived_work")[:BUSIEST_SAMPLES]
    for at, work in busiest.values_list("at", "arrived_work"):
        hours[at - at % 3600] += work
    spans: list[Span] = []
    for hour, _ in sorted(hours.most_common(HOURS_REPLAYED)):
        within = samples.filter(at__gte=hour, at__lt=hour + 3600).order_by("at")
        spans += map(Span._make, within.values_list(*Span._fields))
    advice = advise(spans, status.target, status.maximum, status.interval + status.startup)
    return {
        "recommended_maximum": advice and advice.maximum,
        "recommended_target": advice and advice.target,
        "maximum": status.maximum,
    }


def _sum(parts: Iterable[Mapping[str, int]]) -> Mapping[str, int]:
    first, *others = [*parts] or [{}]
    total = dict(first)
    for part in others:
        for key, count in part.items():
            total[key] = total.get(key, 0) + count
    return total


def _summary(counts: Mapping[str, int]) -> dict[str, Any]:
    buckets = {int(key): count for key, count in counts.items() if key.isdigit()}
    causes = {key: count for key, count in counts.items() if count and not key.isdigit()}
    return {
        "started": sum(buckets.values()),
        "late": sum(causes.values()),
        "p50_wait": quantile(buckets, 0.5),
        "p95_wait": quantile(buckets, 0.95),
        "causes": causes,
    }
