"""Keeps Celery worker pools just big enough for tasks to start on time."""

from typing import Any

__all__ = ["install"]


def install(app: Any) -> None:
    """Adds celery-qrot to a Celery app that has no Django project. Settings are `app.conf.qrot`.

    Beat gets the entry that runs the tick, unless it has one. Workers and publishers never
    import Django.
    """
    from .standalone import connect  # The tracer is usable without Celery.

    connect(app)
