"""What a queue probably holds, before any worker has received from it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..planning.backlog import MOST_MIXED


def likely_mix(app: Any, frequencies: Mapping[str, float], queue: str) -> dict[str, float]:
    routed = [task for task in frequencies if _queue_of(app, task) == queue]
    commonest = sorted(routed, key=frequencies.__getitem__, reverse=True)[:MOST_MIXED]
    return {task: frequencies[task] for task in commonest}


@lru_cache(10_000)
def _queue_of(app: Any, task: str) -> str | None:
    queue = getattr(app.tasks.get(task), "queue", None)
    try:
        return app.amqp.router.route({"queue": queue} if queue else {}, task, (), {})["queue"].name
    except Exception:  # A user's router may need the arguments.
        return None
