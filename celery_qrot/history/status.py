"""The latest word on each pool."""

from typing import Any

from django.db.models import Max
from pydantic import BaseModel

from ..conf import config
from ..models import Pool

DEFAULT_INTERVAL = 5.0
RETIRED_AFTER = 3600


def patience(interval: float) -> float:
    """How long without a tick until workers go their own way, and a pool counts as stale."""
    return max(30.0, 3 * interval)


class WorkerStatus(BaseModel):
    name: str
    pool_type: str
    size: int
    desired: int
    floor: int
    ceiling: int
    running: int
    held: int
    note: str = ""


class BacklogPart(BaseModel):
    task: str
    queued: int
    seconds: float
    estimate: float
    source: str


class Status(BaseModel):
    at: float = 0.0
    interval: float = DEFAULT_INTERVAL
    state: str = "stale"
    queues: list[str] = []
    observed: bool = False  # Otherwise the backlog is unknown, not zero.
    queued: int = 0
    backlog_seconds: float = 0.0
    oldest_wait: float = 0.0
    target: float = 0.0
    running: int = 0
    current: int = 0
    desired: int = 0
    formula: int = 0
    minimum: int = 0
    maximum: int = 0
    replicas: int | None = None
    startup: float = 0.0
    dry_run: bool = False
    rule: str = ""
    reason: str = "No tick has run yet."
    error: str = ""
    notice: str = ""
    workers: list[WorkerStatus] = []
    backlog: list[BacklogPart] = []

    def age(self, now: float) -> int:
        """Whole seconds, and never negative: another host's clock may have written `at`."""
        return max(0, round(now - self.at))

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def status_of(pool: Pool, now: float) -> Status:
    status = Status.model_validate_json(pool.status or "{}")
    if now - status.at > patience(status.interval):
        status.state = "stale"
    return status


def current_pools() -> list[Pool]:
    """Leaves out pools that ticks have long passed over. If ticks stop, the last ones stay."""
    newest = Pool.objects.aggregate(at=Max("ticked_at"))["at"] or 0
    recent = Pool.objects.filter(ticked_at__gte=newest - RETIRED_AFTER).defer("memory")
    configured = config().pools
    if not configured:
        return list(recent.order_by("name"))
    stored = {pool.name: pool for pool in Pool.objects.filter(name__in=configured).defer("memory")}
    return [stored.get(name) or Pool(name=name) for name in sorted(configured)]
