"""What the planner is told, what it remembers and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .durations import Estimate
from .rules import Rule

UNLIMITED = 1_000_000


class Waiting(NamedTuple):
    """Alike jobs that have not started. Sampling and shared queues make `jobs` fractional."""

    task: str
    jobs: float
    ready_at: float  # The publish time, or the ETA if later.
    target: float  # The longest that they may wait.


class Running(NamedTuple):
    task: str
    age: float


@dataclass(frozen=True)
class Worker:
    name: str
    size: int  # The slots that it may use now.
    floor: int
    ceiling: int
    running: Sequence[Running] = ()
    held: Sequence[Waiting] = ()  # Prefetched, or in its own queue: no other worker can run them.


@dataclass(frozen=True)
class PoolLimits:
    target: float  # The tightest of the pool's targets.
    minimum: int
    maximum: int
    interval: float = 5.0
    startup: float = 0.1
    step: int = 1  # Slots come and go this many at a time.
    on_demand: bool = True  # A slot exists, and costs, only while a task needs it.

    @property
    def reaction(self) -> float:
        """The longest time from a job's arrival until a slot asked for on its account is ready."""
        return self.interval + self.startup

    @property
    def cannot_react(self) -> bool:
        """Whether a slot asked for on a job's account comes too late for that job."""
        return self.reaction >= self.target


@dataclass(frozen=True)
class Observation:
    now: float
    current: int  # Slots allowed or asked for, ready or not.
    estimates: Mapping[str, Estimate]
    workers: Sequence[Worker] = ()
    queued: Sequence[Waiting] = ()  # In the order in which the broker hands them out.
    starting: Sequence[float] = ()  # When each slot that is not ready yet will be.
    started: Mapping[str, float] = field(default_factory=dict)  # Since the last tick.
    finished: Mapping[str, float] = field(default_factory=dict)
    rate_limits: Mapping[str, float] = field(default_factory=dict)  # Starts a second.
    overtaking: bool = False  # Later arrivals may be served before jobs that already wait.


class Arrivals(NamedTuple):
    """What arrived between two ticks."""

    seconds: float = 0.0
    jobs: float = 0.0
    work: float = 0.0
    capped_work: float = 0.0  # Each job counted up to one target.
    prompt_work: float = 0.0  # What the same stream would get done within the coming target.


class Proposal(NamedTuple):
    """A pool's size and the reason for it. Each limit takes one and returns another."""

    slots: int
    needed: int  # The part of `slots` without which tasks would be late.
    rule: Rule
    why: str
    least: int = 0  # Kept even when idle.
    most: int = UNLIMITED  # Workers may go up to this to save a task from expiring.


@dataclass(frozen=True)
class Backlog:
    queued: int = 0
    running: int = 0
    seconds: float = 0.0
    oldest_wait: float = 0.0
    time_left: float = 0.0  # Until the next job that can still be on time is late.
    formula: int = 0
