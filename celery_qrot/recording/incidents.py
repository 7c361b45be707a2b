"""Trouble that lasts. A pool has one incident at a time, so that one outage pages once."""

from typing import NamedTuple

from ..planning.rules import HOLDS_BACK
from ..state import IncidentMemory
from ..text import printable, span
from .status import Status

# How long each kind must last, the gravest first.
OPENS_AFTER = {"failing": 30.0, "stranded": 30.0, "limit": 60.0, "late": 60.0}
CLOSES_AFTER = 30.0
LULL = 15.0  # Trouble that returns this soon has not ended.


class Incident(NamedTuple):
    pool: str
    kind: str
    summary: str
    opened_at: float
    closed_at: float | None = None


def follow(
    memory: IncidentMemory, pool: str, status: Status, started_late: bool
) -> tuple[IncidentMemory, Incident | None]:
    """Also returns the incident, if it has just opened or closed."""
    now, troubles = status.at, _troubles(status, started_late)
    spans = {k: s for k, s in memory.spans.items() if 0 <= now - s[1] <= LULL + status.interval}
    spans |= {kind: (spans.get(kind, (now,))[0], now) for kind in troubles}
    last_trouble_at = now if troubles else min(now, memory.last_trouble_at)
    if memory.open:
        if now - last_trouble_at < CLOSES_AFTER:
            return IncidentMemory(spans, last_trouble_at, memory.open), None
        opened_at, kind, summary = memory.open
        return IncidentMemory(), Incident(pool, kind, summary, opened_at, last_trouble_at)
    for kind, needed in OPENS_AFTER.items():
        if kind in troubles and now - (since := spans[kind][0]) >= needed:
            summary = printable(f"{troubles[kind]}. {status.advice}".strip(), 1000)
            opened = IncidentMemory(spans, now, (since, kind, summary))
            return opened, Incident(pool, kind, summary, since)
    return IncidentMemory(spans, last_trouble_at), None


def _troubles(status: Status, started_late: bool) -> dict[str, str]:
    troubles = {}
    if status.error:
        troubles["failing"] = f"Scaling is failing: {status.error}"
    if status.stranded:
        troubles["stranded"] = f"{status.stranded:,} tasks are waiting with no worker to run them"
    limited = status.queued and not set(status.states).isdisjoint(HOLDS_BACK.values())
    if limited and (started_late or status.oldest_wait > status.target / 2):
        troubles["limit"] = f"A limit holds back {status.queued:,} tasks. {status.reason}"
    if started_late or status.oldest_wait > status.target:
        troubles["late"] = f"Tasks wait longer than {span(status.target)}. {status.reason}"
    return troubles
