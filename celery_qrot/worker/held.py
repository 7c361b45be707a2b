"""Tasks that a worker has taken off the broker but not started."""

import time
from collections import Counter
from typing import Any

from celery.utils.time import rate
from celery.worker import state
from celery.worker.request import Request

from ..text import printable
from .report import HeldTasks


def scheduled(consumer: Any) -> list[Any]:
    # The public `queue` sorts the whole heap, which stalls a worker that holds many ETAs.
    entries = (item.entry for item in list(consumer.timer.schedule._queue))
    return [
        e.args[0] for e in entries if e.args and isinstance(e.args[0], Request) and not e.canceled
    ]


def held_tasks(consumer: Any) -> list[HeldTasks]:
    requests = [r for r in list(state.reserved_requests) if r not in state.active_requests]
    requests += scheduled(consumer)
    for bucket in filter(None, consumer.task_buckets.values()):
        requests += [request for request, _ in list(bucket.contents)]
    now = time.monotonic()
    groups = Counter((_coarse(now - r.qrot_ready_at), r.qrot_key) for r in requests)
    oldest_first = sorted(groups.items(), reverse=True)
    return [HeldTasks(task, queue, jobs, waited) for (waited, (task, queue)), jobs in oldest_first]


def rate_limits(consumer: Any) -> dict[str, float]:
    if consumer.disable_rate_limits:
        return {}
    tasks = consumer.app.tasks.items()
    return {printable(name): limit for name, task in tasks if (limit := rate(task.rate_limit))}


def _coarse(seconds: float) -> float:
    """Two significant digits keep the reply short however many tasks are held."""
    return round(seconds, 1) if abs(seconds) < 10 else float(f"{seconds:.2g}")
