"""The least and most that a pool may have right now."""

import math
from copy import copy
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from .. import conf
from ..models import Pool
from ..scalers.capacity import Capacity


class Bounds(NamedTuple):
    minimum: int
    maximum: int
    rule: str = ""  # Set while an override is in force.
    why: str = ""


def usual_bounds(settings: conf.Pool, capacity: Capacity) -> Bounds:
    """The pool's settings, as far as its workers' own ranges allow."""
    most = max(capacity.floor, min(capacity.ceiling, settings.max_concurrency or capacity.ceiling))
    if settings.scaler:
        most = capacity.ceiling
    return Bounds(_fit(max(settings.min_concurrency, capacity.floor), 0, most, capacity), most)


def bounds_now(settings: conf.Pool, capacity: Capacity, row: Pool, app: Any, now: float) -> Bounds:
    least, most, *_ = usual = usual_bounds(settings, capacity)
    pinned = row.pinned_until > now
    if row.paused:
        return Bounds(capacity.current, capacity.current, "paused", "the pool is paused")
    if pinned and row.pinned_size is not None:
        size = _fit(row.pinned_size, least, most, capacity)
        return Bounds(size, size, "pinned", "the size is pinned")
    floors = [(f.min_concurrency, "scheduled") for f in settings.floors if _in_force(f, app, now)]
    if pinned and row.pinned_floor is not None:
        floors.append((row.pinned_floor, "floor"))
    if not floors:
        return usual
    floor, rule = max(floors)
    why = "a scheduled floor is in force" if rule == "scheduled" else "a floor is pinned"
    return Bounds(_fit(floor, least, most, capacity), most, rule, why)


def _fit(slots: int, least: int, most: int, capacity: Capacity) -> int:
    return max(least, min(most, math.ceil(slots / capacity.step) * capacity.step))


def _in_force(floor: conf.Floor, app: Any, now: float) -> bool:
    """Whether its crontab, in Celery's time zone, has fired within its duration."""
    moment = datetime.fromtimestamp(now, timezone.utc)
    schedule = copy(floor.cron)
    schedule.app, schedule.nowfun = app, lambda: moment.astimezone(app.timezone)
    since = (moment - timedelta(seconds=floor.duration)).astimezone(app.timezone)
    return schedule.remaining_estimate(since) <= timedelta(0)
