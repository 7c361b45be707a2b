"""A worker's answer to a tick. It carries names and times, never task arguments."""

from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from ..planning.durations import Point

COMMAND = "qrot_report"


class RunningTask(NamedTuple):
    task: str
    queue: str
    age: float


class HeldTasks(NamedTuple):
    task: str
    queue: str
    jobs: int
    waited: float  # Negative until the ETA.


class Tally(BaseModel):
    """What happened to one task on one queue since the asker last looked."""

    task: str
    queue: str
    received: int = 0
    started: int = 0
    late: int = 0
    longest_wait: float = 0.0
    runs: list[Point] = []


class Report(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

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
    fixed_because: str = ""  # Why it cannot be resized.
    startup: float = 0.0
    prefetch_multiplier: int = 4
    steered_by: str = ""
    draining: bool = False
    drained: bool = False
    metrics_port: int | None = None
    running: list[RunningTask] = []
    held: list[HeldTasks] = []
    rate_limits: dict[str, float] = {}
    page: int = 0
    tallies: list[Tally] = []
