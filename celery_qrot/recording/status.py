"""The latest word on a pool, as pages, commands, metrics and the `decided` signal show it."""

from typing import Any

from pydantic import BaseModel, ValidationError

from ..state import DEFAULT_INTERVAL, stale_after

CLOCK_SLACK = 5  # Another host's clock may have written `at`.


class WorkerStatus(BaseModel):
    name: str
    pool_type: str
    size: int
    desired: int  # Its allowance.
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


class ExpectedSurge(BaseModel):
    at: float
    until: float
    slots: int
    work: float
    when: str


class Status(BaseModel):
    at: float = 0.0
    interval: float = DEFAULT_INTERVAL
    state: str = "stale"
    states: list[str] = []  # All that hold. `state` is the first.
    queues: list[str] = []
    observed: bool = False  # Otherwise the backlog is unknown, not zero.
    guessed: bool = False  # The broker shows only lengths, so tasks and ages are inferred.
    queued: int = 0
    stranded: int = 0  # Waiting where no worker will come.
    backlog_seconds: float = 0.0
    oldest_wait: float = 0.0
    target: float = 0.0
    running: int = 0
    current: int = 0
    desired: int = 0
    allowance: int | None = None  # For pools whose workers size themselves.
    formula: int = 0
    minimum: int = 0
    maximum: int = 0
    replicas: int | None = None
    replica_concurrency: int = 0
    startup: float = 0.0
    dry_run: bool = False
    rule: str = ""
    reason: str = "No tick has run yet."
    error: str = ""
    advice: str = ""
    notice: str = ""
    workers: list[WorkerStatus] = []
    backlog: list[BacklogPart] = []
    expected: list[ExpectedSurge] = []

    def age(self, now: float) -> int | None:
        """Whole seconds, or None if there was no tick or the clock has since stepped back."""
        return max(0, round(now - self.at)) if 0 < self.at < now + CLOCK_SLACK else None

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def read_status(text: str, now: float) -> Status:
    try:
        status = Status.model_validate_json(text or "{}")
    except ValidationError:
        status = Status(reason="The last tick's record cannot be read.")
    if abs(now - status.at) > stale_after(status.interval):
        status.state, status.states = "stale", []
    status.states = status.states or [status.state]
    return status
