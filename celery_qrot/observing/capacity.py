"""What a pool has to work with, however it is scaled."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..planning.limits import Bound
from ..worker.report import Report


@dataclass(frozen=True)
class Capacity:
    workers: Sequence[Report]  # Those that take work from the broker.
    current: int  # Slots allowed or asked for.
    size: int  # Slots that the pool has, as its status shows.
    paid: int  # Includes slots that are on their way out.
    occupied: int  # The most that it may have before it hears from us again.
    floor: int
    ceiling: int
    startup: float
    step: int = 1
    pooled: bool = False  # Slots come as whole new workers, and are paid for while idle.
    stretch: float = 1.0  # How much longer tasks take than if each had a slot and core to itself.
    starting: Sequence[float] = ()
    caps: tuple[Bound, ...] = ()
    fixed_because: str = ""
    missing: str = ""
