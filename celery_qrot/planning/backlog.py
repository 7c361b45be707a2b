"""From what a broker shows of its queues to waiting jobs with believable ages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .values import Waiting

READ_WHOLE = 1000  # Longer lanes are sampled.
CLOCK_TOLERANCE = 2.0
OLDEST_STAMP = 7 * 86400
MOST_COHORTS = 48
MIX_HALF_LIFE = 50
MOST_MIXED = 50
UNKNOWN = ""


class Message(NamedTuple):
    task: str = UNKNOWN
    published_at: float | None = None
    eta: float | None = None
    expires: float | None = None


@dataclass(frozen=True)
class Lane:
    """One first-in, first-out line: a queue, or one priority of a queue."""

    queue: str
    length: int
    priority: int = 0
    taken: float | None = None  # Messages gone since the last look, if the broker can tell.
    sample: Mapping[int, Message] = field(default_factory=dict)  # By position; 0 is next out.
    in_flight: int = 0  # Only where workers cannot be asked.


class Cohort(NamedTuple):
    """Messages that arrived between two looks."""

    since: float
    until: float
    jobs: float


Ranked = tuple[tuple[int, float], Waiting]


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
    mix: Mapping[str, float],
    target: float,
    now: float,
    share: float = 1.0,
) -> Iterator[Ranked]:
    """Extrapolate a lane's sample to its length. `share` is this pool's part of the queue."""
    total = sum(mix.values())
    unknown = [(task, weight / total) for task, weight in mix.items()] or [(UNKNOWN, 1.0)]
    for end, jobs, message, cohort in _stretches(lane, cohorts):
        if message.expires is not None and message.expires < now:
            continue
        ready_at = message.published_at
        # A stamp from before the message can have arrived, or from the future, is a bad clock's.
        if ready_at is None or not (
            cohort.since - CLOCK_TOLERANCE <= ready_at <= now + CLOCK_TOLERANCE
        ):
            first_look = cohort.until - cohort.since >= OLDEST_STAMP - 1
            ready_at = cohort.until if first_look else max(cohort.since, cohort.until - target / 3)
        ready_at = max(min(ready_at, now), message.eta or ready_at - 1)
        for task, part in unknown if message.task == UNKNOWN else ((message.task, 1.0),):
            yield (lane.priority, end), Waiting(task, jobs * part * share, ready_at, target)


def in_delivery_order(jobs: Iterable[Ranked]) -> list[Waiting]:
    """Workers take the highest priority first, and from their queues in turn."""
    return [waiting for _, waiting in sorted(jobs, key=lambda ranked: ranked[0])]


def _stretches(
    lane: Lane, cohorts: Sequence[Cohort]
) -> Iterator[tuple[float, float, Message, Cohort]]:
    """Yield the end position, length, message and cohort of each stretch of the lane."""
    start = 0.0
    if not lane.sample:
        for cohort in cohorts:
            start += cohort.jobs
            yield start, cohort.jobs, Message(), cohort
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
