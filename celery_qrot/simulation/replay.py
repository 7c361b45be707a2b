"""A model pool: slots are paid for from launch until they stop, and stop only between jobs."""

import math
import statistics
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush, heapreplace
from typing import NamedTuple

SETTLED_AFTER = 3600  # By now every policy has forgotten the last job.


class Job(NamedTuple):
    enqueued_at: float
    task: str
    duration: float
    queue: str = ""


@dataclass(frozen=True)
class Setup:
    target: float = 30.0
    interval: float = 5.0
    startup: float = 0.1
    minimum: int = 1
    maximum: int = 120
    default_duration: float = 1.0
    task_durations: Mapping[str, float] = field(default_factory=dict)
    queue_targets: Mapping[str, float] = field(default_factory=dict)

    def target_for(self, queue: str) -> float:
        return self.queue_targets.get(queue, self.target)


@dataclass(frozen=True)
class Result:
    late_share: float
    median_wait: float
    median_share_of_target: float  # Each job's own target.
    max_wait: float
    cost_ratio: float
    slot_seconds: float
    peak_concurrency: int
    changes: int


class Line:
    """One queue: `jobs[head:tail]` are waiting."""

    def __init__(self, name: str, jobs: list[Job]) -> None:
        self.name = name
        self.jobs = jobs
        self.times = [*(job.enqueued_at for job in jobs), math.inf]
        self.head = self.tail = 0

    def __len__(self) -> int:
        return self.tail - self.head


class Policy:
    """Chooses a size at each tick. The base class never changes it."""

    grows_on_arrival = False

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def size(self, pool: "ModelPool") -> int:
        return pool.size


class ModelPool:
    """Policies may read the durations of `finished` jobs, and of no others."""

    def __init__(self, jobs: Sequence[Job], setup: Setup) -> None:
        self.setup = setup
        by_queue: dict[str, list[Job]] = {}
        for job in jobs:
            by_queue.setdefault(job.queue, []).append(job)
        self.lines = [Line(name, queued) for name, queued in by_queue.items()]
        self.now = jobs[0].enqueued_at // setup.interval * setup.interval
        self.starting: list[float] = []
        self.started: list[Job] = []
        self.running: list[tuple[float, Job]] = []
        self.finished: list[Job] = []
        self.waits: list[float] = []
        self.shares_of_target: list[float] = []
        self.changes = 0
        self.peak = setup.minimum
        self.last_end = self.now
        self._free_at = [self.now] * setup.minimum
        self._retiring: list[float] = []
        self._paid = -self.now * setup.minimum  # Stop times minus launch times.
        self._turn = 0

    @property
    def size(self) -> int:
        return len(self._free_at)

    @property
    def queued(self) -> int:
        return sum(map(len, self.lines))

    @property
    def next_arrival(self) -> float:
        return min([line.times[line.head] for line in self.lines])

    def advance(self, until: float, grow_on_arrival: bool) -> None:
        begun = list(self._start_jobs(until, grow_on_arrival))
        self.now = until
        self.started = [job for _, job in begun]
        begun += self.running
        self.running = [(start, job) for start, job in begun if start + job.duration > until]
        self.finished = [job for start, job in begun if start + job.duration <= until]
        self.starting = [at for at in self.starting if at > until]
        self._retiring = sorted(at for at in self._retiring if at > until)
        for line in self.lines:
            line.tail = bisect_right(line.times, until, line.tail)

    def resize(self, size: int) -> None:
        size = max(self.setup.minimum, min(self.setup.maximum, size))
        self.changes += size != self.size
        while self.size < size:
            if self._retiring:
                self._paid -= self._retiring[-1]
                heappush(self._free_at, self._retiring.pop())
            else:
                self._launch(self.now)
        while self.size > size:
            if self.starting and self.starting[-1] in self._free_at:
                self._free_at.remove(self.starting.pop())
                heapify(self._free_at)
                self._paid += self.now
            else:
                self._retiring.append(max(self.now, heappop(self._free_at)))
                self._paid += self._retiring[-1]

    def slot_seconds(self) -> float:
        return self._paid + self.size * max(self.last_end, self.now - self.setup.interval)

    def _launch(self, at: float) -> None:
        self._paid -= at
        self.starting.append(at + self.setup.startup)
        heappush(self._free_at, at + self.setup.startup)
        self.peak = max(self.peak, self.size)

    def _start_jobs(self, until: float, grow_on_arrival: bool) -> Iterator[tuple[float, Job]]:
        free_at, lines, setup = self._free_at, self.lines, self.setup
        line, several = lines[0], len(lines) > 1
        while free_at:
            arrival = self.next_arrival if several else line.times[line.head]
            may_grow = grow_on_arrival and len(free_at) < setup.maximum
            if may_grow and arrival <= until and arrival < free_at[0]:
                self._launch(arrival)
            start = arrival if arrival > free_at[0] else free_at[0]
            if start > until:
                return
            while several:
                self._turn = (self._turn + 1) % len(lines)
                line = lines[self._turn]
                if line.times[line.head] <= start:
                    break
            job = line.jobs[line.head]
            line.head += 1
            end = start + job.duration
            heapreplace(free_at, end)
            if end > self.last_end:
                self.last_end = end
            self.waits.append(start - job.enqueued_at)
            self.shares_of_target.append((start - job.enqueued_at) / setup.target_for(job.queue))
            yield start, job


def replay(
    jobs: Sequence[Job], policy: Policy, on_progress: Callable[[int], object] = lambda started: None
) -> Result:
    """Run `jobs`, sorted by arrival, under `policy`."""
    setup = policy.setup
    pool = ModelPool(jobs, setup)
    while True:
        ticks = 1
        if pool.now > pool.last_end + SETTLED_AFTER:
            ticks = max(1, int((pool.next_arrival - pool.now) / setup.interval))
        pool.advance(pool.now + ticks * setup.interval, policy.grows_on_arrival)
        on_progress(len(pool.waits))
        if len(pool.waits) == len(jobs) and not pool.running:
            break
        pool.resize(policy.size(pool))
    paid = pool.slot_seconds()
    return Result(
        late_share=sum(share > 1 for share in pool.shares_of_target) / len(jobs),
        median_wait=statistics.median(pool.waits),
        median_share_of_target=statistics.median(pool.shares_of_target),
        max_wait=max(pool.waits),
        cost_ratio=paid / sum(job.duration for job in jobs),
        slot_seconds=paid,
        peak_concurrency=pool.peak,
        changes=pool.changes,
    )
