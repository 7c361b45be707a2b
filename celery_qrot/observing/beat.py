"""When each of beat's entries runs next."""

import logging
from typing import Any

from ..text import describe, printable

logger = logging.getLogger(__name__)

TASK = "celery_qrot.scale"
MOST_ENTRIES = 2000


class BeatEntries:
    """Read from the tick's thread, so it must not make the scheduler reload or save."""

    def __init__(self, beat: Any) -> None:
        self._beat = beat
        self._known: dict[tuple[str, Any, str], float] = {}

    def due(self, now: float) -> dict[str, float]:
        if not self._beat:
            return {}
        try:
            scheduler = self._beat.scheduler
            in_redis = hasattr(scheduler.app, "redbeat_conf")
            return self._from_redis(scheduler.app) if in_redis else self._from_heap(scheduler, now)
        except Exception as error:  # Someone else's scheduler.
            logger.debug("Beat's schedule cannot be read (%s).", describe(error))
            return {}

    def _from_heap(self, scheduler: Any, now: float) -> dict[str, float]:
        """The default scheduler and django-celery-beat both keep their entries there."""
        entries = [event.entry for event in list(scheduler._heap or ())[:MOST_ENTRIES]]
        known = {}
        for entry in (each for each in entries if each.task != TASK):
            key = printable(entry.name), entry.last_run_at, repr(entry.schedule)
            known[key] = self._known.get(key) or (
                now + entry.schedule.remaining_estimate(entry.last_run_at).total_seconds()
            )
        self._known = known
        return {name: at for (name, *_), at in known.items()}

    def _from_redis(self, app: Any) -> dict[str, float]:
        """RedBeat loads only the entries that are about to run, but scores all by their time."""
        from redbeat.schedulers import get_redis

        settings = app.redbeat_conf
        scores = get_redis(app).zrange(settings.schedule_key, 0, MOST_ENTRIES, withscores=True)
        return {
            printable(key.removeprefix(settings.key_prefix)): at for key, at in scores if at > 0
        }
