"""One queue's waiting jobs, from what the broker shows now and what it showed before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..planning import backlog
from ..planning.backlog import Cohort, Ranked
from .snapshot import Snapshot

SMALLEST_BURST = 30  # Messages.
EARLIER_BURSTS_WEIGH = 10  # As much as this many messages of the present one.


@dataclass(frozen=True)
class QueueMemory:
    read_at: float | None = None
    served_at: float = 0.0
    cohorts: Mapping[int, Sequence[Cohort]] = field(default_factory=dict)  # By priority.
    # For brokers that show only a length: what the queue usually delivers, and what bursts held.
    mix: Mapping[str, float] = field(default_factory=dict)
    rate: float = 0.0
    burst_mix: Mapping[str, float] = field(default_factory=dict)
    bursts: Sequence[float] = ()  # When the cohorts that are bursts were first seen.
    parked: int = 0  # In flight, but waiting for an ETA.

    @property
    def longest_possible_wait(self) -> float | None:
        oldest = [cohorts[0] for cohorts in self.cohorts.values()]
        if self.read_at is None or not all(cohort.dated for cohort in oldest):
            return None
        return self.read_at - min((cohort.since for cohort in oldest), default=self.read_at)


def track(snapshot: Snapshot, queue: str, memory: QueueMemory, taken: float) -> QueueMemory:
    now = snapshot.now
    if memory.read_at is not None and now < memory.read_at:  # The clock has stepped back.
        memory = replace(memory, read_at=None, cohorts={})
    cohorts = {
        lane.priority: backlog.track(
            memory.cohorts.get(lane.priority, ()),
            lane.length,
            taken if lane.taken is None else lane.taken,
            memory.read_at,
            now,
        )
        for lane in snapshot.lanes.get(queue, ())
        if lane.length
    }
    learned = _learn_mixes(memory, cohorts.get(0, ()), snapshot.received.get(queue, {}), now)
    return replace(learned, read_at=now, cohorts=cohorts)


def waiting(
    snapshot: Snapshot, queue: str, memory: QueueMemory, share: float, rank: int
) -> list[Ranked]:
    def mix_of(cohort: Cohort) -> Mapping[str, float]:
        in_burst = memory.burst_mix if cohort.until in memory.bursts else None
        return in_burst or memory.mix or snapshot.likely_mix(queue)

    target = snapshot.longest_wait(queue)
    return [
        ranked
        for lane in snapshot.lanes.get(queue, ())
        if lane.length
        for ranked in backlog.expand(
            lane, memory.cohorts[lane.priority], mix_of, target, snapshot.now, share, rank
        )
    ]


def _learn_mixes(
    memory: QueueMemory, cohorts: Sequence[Cohort], received: Mapping[str, float], now: float
) -> QueueMemory:
    seconds = now - (memory.read_at or now)
    usual = memory.rate * seconds
    bursts = [cohort.until for cohort in cohorts if cohort.until in memory.bursts]
    burst_mix = memory.burst_mix
    if cohorts and cohorts[-1].until == now and cohorts[-1].jobs > 3 * usual + SMALLEST_BURST:
        if not memory.bursts:
            scale = EARLIER_BURSTS_WEIGH / max(EARLIER_BURSTS_WEIGH, sum(burst_mix.values()))
            burst_mix = {task: weight * scale for task, weight in burst_mix.items()}
        bursts.append(now)
    if not (bursts or memory.bursts):
        rate = memory.rate + (sum(received.values()) / (seconds or 1) - memory.rate) / 5
        return replace(memory, mix=backlog.remix(memory.mix, received), rate=rate)
    # What was received beyond the usual traffic, and its noise, came from the burst.
    total = sum(memory.mix.values()) or 1
    expected = {task: 1.5 * usual * weight / total for task, weight in memory.mix.items()}
    beyond = {task: max(0.0, count - expected.get(task, 0)) for task, count in received.items()}
    return replace(memory, burst_mix=backlog.remix(burst_mix, beyond), bursts=bursts)
