"""Keeping the tables small."""

from typing import Any

from django.db.models import QuerySet

from ...durations.estimates import MOST_TASKS
from ..models import Decision, Incident, LateTasks, Pool, Sample, Task
from . import waits
from .samples import merged
from .writing import write

EVERY_TICK_FOR = 2 * 3600
MOST_ROWS = 10_000  # Of decisions, and of late tasks, for each pool.
ABANDONED_AFTER = 3600


def tidy_pool(pool_id: int, now: float, days: float) -> None:
    samples, cutoff = Sample.objects.filter(pool=pool_id), now - days * 86400
    ticks = samples.filter(merged=False, at__lt=(now - EVERY_TICK_FOR) // 60 * 60)
    minutes = merged(ticks, 60)
    for minute in minutes:
        minute.pool_id = pool_id
    surplus = [
        _surplus(model.objects.filter(pool=pool_id), cutoff) for model in (Decision, LateTasks)
    ]

    def tidy() -> None:
        ticks.delete()
        Sample.objects.bulk_create(minutes)
        for rows in (samples.filter(at__lt=cutoff), *surplus):
            rows.delete()
        waits.keep_a_copy(pool_id, now, cutoff)

    write(tidy)


def tidy_rest(now: float, days: float) -> None:
    cutoff = now - days * 86400
    # By count, not age: a monthly task's estimate must outlast the history.
    surplus = list(
        Task.objects.order_by("-seen_at").values_list("pk", flat=True)[MOST_TASKS:][:900]
    )

    def tidy() -> None:
        Pool.objects.filter(ticked_at__gt=0, ticked_at__lt=cutoff).delete()
        Task.objects.filter(pk__in=surplus).delete()
        Incident.objects.filter(closed_at__lt=cutoff).delete()
        unwatched = Pool.objects.filter(ticked_at__lt=now - ABANDONED_AFTER)
        Incident.objects.filter(closed_at=None, pool__in=unwatched).update(closed_at=now)

    write(tidy)


def _surplus(rows: QuerySet[Any], cutoff: float) -> QuerySet[Any]:
    last = rows.order_by("-at").values_list("at", flat=True)[MOST_ROWS:].first()
    return rows.filter(at__lte=max(cutoff, last or 0))
