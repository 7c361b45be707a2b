"""What one tick leaves for the next, whichever process runs it. Each part has one writer."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from .observing.attendance import Attendance
from .observing.observation import BacklogMemory
from .planning.planner import Memory
from .planning.saturation import Saturation
from .scalers.interface import FleetMemory

VERSION = 2
DEFAULT_INTERVAL = 5.0
LONGEST_INTERVAL = 1000.0  # A longer gap is an outage, or a run by hand.


@dataclass(frozen=True)
class HistoryMemory:
    size: int = 0
    bounds: tuple[int, int] = (0, 0)  # As last known.
    last_entry: str = ""
    awaited: tuple[float, int] | None = None  # A decision whose size has not been reached.
    tidied_at: float = 0.0
    causes: Sequence[tuple[float, str]] = ()  # What would have made a task late, and until when.


@dataclass(frozen=True)
class IncidentMemory:
    spans: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # By kind of trouble.
    last_trouble_at: float = 0.0
    open: tuple[float, str, str] | None = None  # When it opened, its kind, and its summary.


@dataclass(frozen=True)
class PoolState:
    version: int = VERSION
    # Written by `tick`.
    at: float = 0.0
    gaps: Sequence[float] = ()  # Between the latest ticks.
    queues: Sequence[str] = ()
    # By `pool_plan`, each from the module of its type.
    active_at: float = 0.0
    paused_size: int | None = None
    attendance: Attendance = field(default_factory=Attendance)
    backlog: BacklogMemory = field(default_factory=BacklogMemory)
    saturation: Saturation = field(default_factory=Saturation)
    planner: Memory = field(default_factory=Memory)
    # By the pool's scaler.
    fleet: FleetMemory = field(default_factory=FleetMemory)
    # By `recording`.
    history: HistoryMemory = field(default_factory=HistoryMemory)
    incidents: IncidentMemory = field(default_factory=IncidentMemory)

    @property
    def interval(self) -> float:
        """Not the longest gap, which may be an outage."""
        longest = sorted(self.gaps, reverse=True)
        return longest[len(longest) > 2] if longest else DEFAULT_INTERVAL


_STORED = TypeAdapter(PoolState)


def stale_after(interval: float) -> float:
    """How long without a tick until a pool counts as stale, and a silent worker as gone."""
    return max(30.0, 3 * interval)


def dump_state(state: PoolState) -> str:
    return _STORED.dump_json(state).decode()


def load_state(text: str) -> PoolState:
    """Raises ValueError if it cannot be read."""
    try:
        stored = json.loads(text)
        return _STORED.validate_python(stored if "version" in stored else _from_version_1(stored))
    except (TypeError, AttributeError) as error:
        raise ValueError(error) from None


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    queues: dict[str, Any] = {
        queue: {"read_at": old.get("read_at"), "mix": mix, "cohorts": {}}
        for queue, mix in old.get("mixes", {}).items()
    }
    for key, cohorts in old.get("cohorts", {}).items():
        priority, _, queue = key.partition(" ")
        queues.setdefault(queue, {"cohorts": {}})["cohorts"][priority] = cohorts
    workers = {name: [at] for name, at in old.get("answered_at", {}).items()}
    return {
        **old,
        "gaps": [gap for gap in old.get("gaps", ()) if gap < LONGEST_INTERVAL],
        "paused_size": old.get("size") or None,  # A tick drops it unless the pool is paused.
        "attendance": {"workers": workers, "pages": old.get("pages", {})},
        "backlog": {"queues": queues},
        "history": old,
    }
