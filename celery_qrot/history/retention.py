"""Keeping the tables small."""

from django.db import router, transaction

from ..durations.book import MOST_TASKS
from ..models import Decision, Pool, Sample, Task
from .samples import merged

EVERY_TICK_FOR = 2 * 3600
MOST_DECISIONS = 10_000  # For each pool.


def tidy_pool(pool_id: int, now: float, days: float) -> None:
    samples, decisions = Sample.objects.filter(pool=pool_id), Decision.objects.filter(pool=pool_id)
    ticks = samples.filter(merged=False, at__lt=(now - EVERY_TICK_FOR) // 60 * 60)
    minutes = merged(ticks, 60)
    for minute in minutes:
        minute.pool_id = pool_id
    cutoff = now - days * 86400
    surplus = decisions.order_by("-at").values_list("at", flat=True)[MOST_DECISIONS:].first()
    with transaction.atomic(router.db_for_write(Sample)):
        ticks.delete()
        Sample.objects.bulk_create(minutes)
        samples.filter(at__lt=cutoff).delete()
        decisions.filter(at__lte=max(cutoff, surplus or 0)).delete()


def tidy_rest(now: float, days: float) -> None:
    Pool.objects.filter(ticked_at__gt=0, ticked_at__lt=now - days * 86400).delete()
    # By count, not age: a monthly task's estimate must outlast the history.
    surplus = Task.objects.order_by("-seen_at").values_list("pk", flat=True)[MOST_TASKS:]
    Task.objects.filter(pk__in=list(surplus[:900])).delete()
