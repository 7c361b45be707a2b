"""The cluster to model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo


@dataclass(frozen=True)
class Setup:
    target: float = 30.0
    interval: float = 5.0
    startup: float = 0.1  # Of a process, or of a replica.
    minimum: int = 1
    maximum: int = 120
    workers: int = 1  # Which share the maximum. Each replica has one.
    replica_concurrency: int | None = None
    broker: str = "redis"
    prefetch_multiplier: int = 4
    bottleneck: float = math.inf  # Tasks that a shared service can serve at a time.
    cores: float = math.inf  # Of each worker, for tasks that only compute.
    zone: tzinfo = UTC
    default_duration: float = 1.0
    task_durations: Mapping[str, float] = field(default_factory=dict)
    queue_targets: Mapping[str, float] = field(default_factory=dict)

    @property
    def step(self) -> int:
        return self.replica_concurrency or 1

    def target_for(self, queue: str) -> float:
        return self.queue_targets.get(queue, self.target)
