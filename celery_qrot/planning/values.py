"""What the planner is told, what it remembers and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .durations import Estimate


class Waiting(NamedTuple):
    """Alike jobs that have not started. Sampling and shared queues make `jobs` fractional."""

    task: str
    jobs: float
    ready_at: float  # The publish time, or the ETA if later.
    target: float


class Running(NamedTuple):
    task: str
    age: float


@dataclass(frozen=True)
class Worker:
    name: str
    size: int
    floor: int
    ceiling: int
    running: Sequence[Running] = ()
    held: Sequence[Waiting] = ()  # Taken off the broker: only this worker can run them.
    managed: bool = True


@dataclass(frozen=True)
class Spec:
    target: float  # The tightest of the pool's targets.
    minimum: int
    maximum: int
    interval: float = 5.0
    startup: float = 0.1
    step: int = 1  # Slots come and go this many at a time.


@dataclass(frozen=True)
class Observation:
    now: float
    current: int  # Slots asked for, ready or not.
    estimates: Mapping[str, Estimate]
    workers: Sequence[Worker] = ()
    queued: Sequence[Waiting] = ()  # In the order in which the broker hands them out.
    starting: Sequence[float] = ()  # When each slot that is not ready yet will be.
    outside: int = 0  # Slots of other workers that are busy with this pool's queues.
    started: Mapping[str, float] = field(default_factory=dict)  # Since the last tick.
    finished: Mapping[str, float] = field(default_factory=dict)
    rate_limits: Mapping[str, float] = field(default_factory=dict)  # Starts a second.
    missing: str = ""  # What could not be seen, as a sentence.


class Arrivals(NamedTuple):
    """What arrived between two ticks."""

    seconds: float = 0.0
    jobs: float = 0.0
    work: float = 0.0
    capped_work: float = 0.0  # Each job counted up to one target.
    prompt_work: float = 0.0  # What the same stream would get done within the coming target.


@dataclass(frozen=True)
class Memory:
    at: float | None = None
    waiting: float = 0.0
    arrivals: Sequence[Arrivals] = ()  # Newest first.


@dataclass(frozen=True)
class Decision:
    current: int
    desired: int
    wanted: int  # Before the bounds.
    formula: int
    rule: str
    why: str
    queued: int
    running: int
    backlog_seconds: float
    oldest_wait: float
    arrived: Arrivals
    needs: Mapping[str, int] = field(default_factory=dict)  # For each worker's held jobs.

    @property
    def reason(self) -> str:
        if self.desired == self.current:
            return f"Holding at {self.current}: {self.why}"
        return f"{self.current} → {self.desired}: {self.why}"
