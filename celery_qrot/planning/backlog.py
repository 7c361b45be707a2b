"""From what a broker shows of its queues to waiting jobs with believable ages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .values import Waiting

READ_WHOLE = 1000  # Longer lanes are sampled.
CLOCK_TOLERANCE = 2.0
OLDEST_STAMP = 7 * 86400
MOST_COHORTS = 48
MIX_HALF_LIFE = 200
MOST_MIXED = 50
UNKNOWN = ""
EXPIRY_USED = 0.7  # The share of its lifetime that a task may wait: past it, it is lost.


class Message(NamedTuple):
    task: str = UNKNOWN
    published_at: float | None = None
    eta: float | None = None
    expires: float | None = None
    returned: bool = False  # A worker put it back, so it is older than its place suggests.


@dataclass(frozen=True)
class Lane:
    """One first-in, first-out line: a queue, or one priority of a queue."""

    queue: str
    length: int
    priority: int = 0
    taken: float | None = None  # Messages gone since the last look, if the broker can tell.
    sample: Mapping[int, Message] = field(default_factory=dict)  # By position; 0 is next out.
    in_flight: int = 0  # Only where workers cannot be asked.
    serial: bool = False  # It may hand out nothing until what is in flight has ended.


class Cohort(NamedTuple):
    """Messages that arrived between two looks."""

    since: float
    until: float
    jobs: float

    @property
    def dated(self) -> bool:
        """Messages that were there at the first look may be of any age."""
        return self.until - self.since < OLDEST_STAMP - 1


Ranked = tuple[tuple[int, int, float], Waiting]  # By priority, queue and position.


def track(
    cohorts: Sequence[Cohort], length: int, taken: float, last_look: float | None, now: float
) -> list[Cohort]:
    """Date a lane's messages from its length over time."""
    gone = max(taken, sum(cohort.jobs for cohort in cohorts) - length)
    kept = []
    for cohort in cohorts:
        if cohort.jobs > gone:
            kept.append(cohort._replace(jobs=cohort.jobs - gone))
        gone = max(0.0, gone - cohort.jobs)
    if (new := length - sum(cohort.jobs for cohort in kept)) > 1e-6:
        kept.append(Cohort(now - OLDEST_STAMP if last_look is None else last_look, now, new))
    if len(kept) > MOST_COHORTS:
        at = min(range(len(kept) - 1), key=lambda i: kept[i + 1].until - kept[i].since)
        first, second = kept[at : at + 2]
        kept[at : at + 2] = [Cohort(first.since, second.until, first.jobs + second.jobs)]
    return kept


def remix(mix: Mapping[str, float], received: Mapping[str, float]) -> dict[str, float]:
    """The tasks that a queue has lately delivered, for brokers that cannot be looked into."""
    keep = 0.5 ** (sum(received.values()) / MIX_HALF_LIFE)
    merged = {
        task: mix.get(task, 0.0) * keep + received.get(task, 0.0) for task in {*mix, *received}
    }
    commonest = sorted(merged.items(), key=lambda item: (-item[1], item[0]))[:MOST_MIXED]
    return {task: weight for task, weight in commonest if weight > 0.01}


def expand(
    lane: Lane,
    cohorts: Sequence[Cohort],
    mix_of: Callable[[Cohort], Mapping[str, float]],
    target: float,
    now: float,
    share: float = 1.0,
    rank: int = 0,
) -> Iterator[Ranked]:
    """Extrapolate a lane's sample to its length. `share` is this pool's part of the queue."""
    for end, jobs, message, cohort in _stretches(lane, cohorts):
        if message.expires is not None and message.expires < now:
            continue
        ready_at = _ready_at(message, cohort, target, now)
        may_wait = target
        if message.expires is not None:
            may_wait = min(target, max(0.1, EXPIRY_USED * (message.expires - ready_at)))
        mix = (message.task == UNKNOWN and mix_of(cohort)) or {message.task: 1.0}
        part = jobs * share / sum(mix.values())
        for task, weight in mix.items():
            yield (lane.priority, rank, end), Waiting(task, part * weight, ready_at, may_wait)


def _ready_at(message: Message, cohort: Cohort, target: float, now: float) -> float:
    at, earliest = message.published_at, now - OLDEST_STAMP if message.returned else cohort.since
    # A stamp from before the message can have arrived, or from the future, is a bad clock's.
    if at is None or not earliest - CLOCK_TOLERANCE <= at <= now + CLOCK_TOLERANCE:
        gap = cohort.until - cohort.since if cohort.dated else 0.0
        at = cohort.until - min(gap, max(target / 3, gap / 2))
    return max(min(at, now), message.eta or at - 1)


def in_delivery_order(jobs: Iterable[Ranked]) -> list[Waiting]:
    """Workers take the highest priority first, and from queues of one rank in turn."""
    return [waiting for _, waiting in sorted(jobs, key=lambda ranked: ranked[0])]


def _stretches(
    lane: Lane, cohorts: Sequence[Cohort]
) -> Iterator[tuple[float, float, Message, Cohort]]:
    """Yield the end position, length, message and cohort of each stretch of the lane."""
    start = 0.0
    if not lane.sample:
        for cohort in cohorts:
            last = start + cohort.jobs
            while start < last:  # In pieces, so that other queues' jobs can come in between.
                end = min(last, 1.3 * start + 10)
                yield end, end - start, Message(), cohort
                start = end
        return
    positions = sorted(lane.sample)
    index, cohort_end = 0, cohorts[0].jobs
    for position, following in zip(positions, [*positions[1:], None], strict=True):
        # Each sampled message stands for those nearest to it.
        end = lane.length if following is None else (position + following + 1) / 2
        while position >= cohort_end and index + 1 < len(cohorts):
            index += 1
            cohort_end += cohorts[index].jobs
        yield end, end - start, lane.sample[position], cohorts[index]
        start = end
