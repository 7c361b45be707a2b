"""Waits by task and queue.

A pool has one row of running totals, and copies of it from earlier times. The waits of any period
are the difference between two rows, so reading a fortnight costs no more than reading an hour.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import F
from django.db.models.functions import Greatest
from pydantic_core import from_json, to_json

from ...recording.records import Late
from ...worker.report import Tally
from ..models import LateTasks, WaitTotals

# By task and queue: how many started in each numbered bucket of wait, and were late by each cause.
Totals = dict[str, dict[str, dict[str, int]]]

RUNNING = 0  # The `at` of the running totals.
MOST_TASKS = 2000
OTHER_TASKS = "(other tasks)"
# From which age copies are kept how far apart.
THINNING = ((2 * 86400, 6 * 3600), (2 * 3600, 3600))


def add(pool_id: int, tallies: Sequence[Tally], late: Sequence[Late], now: float) -> None:
    if not tallies:
        return
    row, _ = WaitTotals.objects.get_or_create(pool_id=pool_id, at=RUNNING)
    totals: Totals = from_json(row.counts)
    new: list[tuple[str, str, Mapping[Any, int]]] = [(t.task, t.queue, t.waits) for t in tallies]
    new += [(each.task, each.queue, {each.cause: each.tasks}) for each in late]
    for task, queue, added in new:
        task = task if task in totals or len(totals) < MOST_TASKS else OTHER_TASKS
        counts = totals.setdefault(task, {}).setdefault(queue, {})
        for key, count in added.items():
            counts[str(key)] = counts.get(str(key), 0) + count
    WaitTotals.objects.filter(pk=row.pk).update(counts=to_json(totals).decode())
    for task, queue, count, longest, cause in late:
        same = {
            "pool_id": pool_id,
            "at": now // 60 * 60,
            "task": task,
            "queue": queue,
            "cause": cause,
        }
        more = {"tasks": F("tasks") + count, "longest_wait": Greatest("longest_wait", longest)}
        if not LateTasks.objects.filter(**same).update(**more):
            LateTasks.objects.create(**same, tasks=count, longest_wait=longest)


def keep_a_copy(pool_id: int, now: float, cutoff: float) -> None:
    rows = WaitTotals.objects.filter(pool=pool_id)
    if running := rows.filter(at=RUNNING).first():
        WaitTotals.objects.create(pool_id=pool_id, at=now, counts=running.counts)
    seen, surplus = set(), []
    for pk, at in rows.exclude(at=RUNNING).order_by("-at").values_list("pk", "at"):
        # One copy from before the cutoff stays, as the start of the longest period.
        width = next((width for age, width in THINNING if now - at > age), 0)
        slot = "oldest" if at < cutoff else (width, at // width) if width else at
        surplus += [pk] * (slot in seen)
        seen.add(slot)
    rows.filter(pk__in=surplus[:900]).delete()


def since(pool_id: int, start: float) -> tuple[Totals, float]:
    """The counts from the last copy at or before `start`, and that copy's time."""
    rows = WaitTotals.objects.filter(pool=pool_id)
    running = rows.filter(at=RUNNING).first()
    copy = rows.filter(at__gt=RUNNING, at__lte=start).order_by("-at").first()
    totals: Totals = from_json(running.counts) if running else {}
    earlier: Totals = from_json(copy.counts) if copy else {}
    for task, queues in earlier.items():
        for queue, before in queues.items():
            counts = totals[task][queue]
            for key, count in before.items():
                counts[key] -= count
    return totals, copy.at if copy else start
