"""What the app's routes say of its queues."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..planning.backlog import MOST_MIXED


def likely_mix(app: Any, frequencies: Mapping[str, float], queue: str) -> dict[str, float]:
    """What a queue probably holds, before any worker has received from it."""
    routed = [task for task in frequencies if _queue_of(app, task) == queue]
    commonest = sorted(routed, key=frequencies.__getitem__, reverse=True)[:MOST_MIXED]
    return {task: frequencies[task] for task in commonest}


def known_queues(app: Any) -> set[str]:
    """Those that the app's own settings and tasks name."""
    routes = app.conf.task_routes if isinstance(app.conf.task_routes, dict) else {}
    named = [
        *(route.get("queue") if isinstance(route, dict) else route for route in routes.values()),
        *(getattr(task, "queue", None) for task in app.tasks.values()),
        *(getattr(queue, "name", queue) for queue in app.conf.task_queues or ()),
    ]
    return {app.conf.task_default_queue, *(name for name in named if isinstance(name, str))}


@lru_cache(10_000)
def _queue_of(app: Any, task: str) -> str | None:
    queue = getattr(app.tasks.get(task), "queue", None)
    try:
        return app.amqp.router.route({"queue": queue} if queue else {}, task, (), {})["queue"].name
    except Exception:  # A user's router may need the arguments.
        return None
