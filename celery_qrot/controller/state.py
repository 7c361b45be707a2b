"""What one tick leaves for the next, whichever process runs it."""

from pydantic import BaseModel

from ..history.status import DEFAULT_INTERVAL
from ..planning.backlog import Cohort
from ..planning.values import Memory
from ..scalers.replicas import FleetMemory


class PoolState(BaseModel):
    at: float = 0.0
    gaps: list[float] = []  # Between the latest ticks.
    queues: list[str] = []
    planner: Memory = Memory()
    fleet: FleetMemory = FleetMemory()
    # The broker.
    read_at: float | None = None
    cohorts: dict[str, list[Cohort]] = {}  # By priority and queue.
    mixes: dict[str, dict[str, float]] = {}
    waits: dict[str, float] = {}
    # The workers.
    answered_at: dict[str, float] = {}
    pages: dict[str, tuple[int, float]] = {}  # By boot id: the last page counted, and when.
    active_at: float = 0.0
    # The history.
    size: int = 0
    last_entry: str = ""
    awaited: tuple[float, int] | None = None  # A decision whose size has not been reached.
    tidied_at: float = 0.0

    @property
    def interval(self) -> float:
        """Not the longest gap, which may be an outage."""
        longest = sorted(self.gaps, reverse=True)
        return longest[len(longest) > 2] if longest else DEFAULT_INTERVAL

    def start_tick(self, now: float) -> None:
        if now < self.at:  # Another host's clock wrote these times.
            self.planner, self.read_at, self.cohorts = Memory(), None, {}
        elif now - self.at < 3600:
            self.gaps = [*self.gaps[-4:], max(0.1, now - self.at)]
        self.at = now
