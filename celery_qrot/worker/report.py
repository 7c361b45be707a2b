"""A worker's answer to a tick. It carries names and times, never task arguments.

Workers and beat are upgraded at different moments, so fields are only ever added.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from ..planning.durations import Point
from ..planning.rules import Rule
from ..text import digest

COMMAND = "qrot_report"
PROTOCOL = 2  # From 2 on, a worker takes a grant and not only a size.


class Project(NamedTuple):
    """Tells apart the workers of projects that share a broker."""

    app: str = ""
    database: str = ""

    @classmethod
    def of(cls, app: Any, database: object) -> Project:
        # A module that is run by name, or as a script, has no fixed `main`.
        name = "" if app.main == "__main__" else app.main or ""
        return cls(digest(f"{name} {app.conf.task_default_queue}")[:8], digest(str(database))[:8])


class RunningTask(NamedTuple):
    task: str
    queue: str
    age: float


class HeldTasks(NamedTuple):
    task: str
    queue: str
    jobs: int
    waited: float  # Negative until the ETA.


@dataclass
class Tally:
    """What happened to one task on one queue since the asker last looked."""

    task: str
    queue: str
    received: int = 0
    started: int = 0
    late: int = 0
    longest_wait: float = 0.0
    runs: Sequence[Point] = ()
    failures: Sequence[Point] = ()
    waits: Mapping[int, int] = field(default_factory=dict)  # By `waits.bucket`.
    lifetime: float | None = None  # The shortest `expires` among those received.


@dataclass(frozen=True)
class Machine:
    cores: float = 0.0
    slowdown: float = 1.0  # What waiting for a core adds to durations.
    child_bytes: int = 0
    held_back_by: Rule | None = None
    bearable: int = 0  # Slots.


@dataclass
class Report:
    __pydantic_config__ = ConfigDict(allow_inf_nan=False)

    name: str
    boot: str  # Tells a restarted worker from its namesake.
    replica: str
    clock: float
    uptime: float
    pool_type: str
    queues: list[str]
    size: int
    live: int  # Above `size` while retiring slots finish their tasks.
    floor: int
    ceiling: int
    protocol: int = 1
    project: Project | None = None
    dry_run: bool = False
    direct_queue: str = ""
    queue_order: Sequence[str] = ()  # If it always serves one queue before another.
    allowance: int = 0
    limit: int = 0
    fixed_because: str = ""  # Why it cannot be resized.
    startup: float = 0.0
    machine: Machine = field(default_factory=Machine)
    prefetch_multiplier: int = 4
    gives_back: bool = False
    steered_by: str = ""
    draining: bool = False
    drained: bool = False
    cannot_drain: str = ""
    metrics_port: int | None = None
    running: Sequence[RunningTask] = ()
    held: Sequence[HeldTasks] = ()
    rate_limits: Mapping[str, float] = field(default_factory=dict)
    page: int = 0
    tallies: Sequence[Tally] = ()
    node: str = ""  # Where commands go. Set by the asker, which makes `name` unique.

    def __post_init__(self) -> None:
        self.node = self.node or self.name
        self.allowance = self.allowance or self.size
        self.limit = self.limit or self.allowance

    @property
    def occupied(self) -> int:
        """The slots that it may use, or those that it has while some are still retiring."""
        return max(self.limit, self.live)


WIRE = TypeAdapter(Report)
