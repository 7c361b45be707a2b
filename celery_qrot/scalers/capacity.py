"""What a pool has to work with, however it is scaled."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..worker.report import Report


@dataclass(frozen=True)
class Capacity:
    workers: Sequence[Report]  # Those that take work from the broker.
    current: int
    paid: int  # Includes slots that are on their way out.
    floor: int
    ceiling: int
    startup: float
    step: int = 1
    starting: Sequence[float] = ()
    missing: str = ""
