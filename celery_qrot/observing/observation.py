"""From a snapshot to what the planner is told about one pool."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..planning import backlog
from ..planning.durations import Estimate
from ..planning.values import Observation, Running, Waiting, Worker
from ..worker.report import Report
from . import queues
from .capacity import Capacity
from .membership import PoolMembers
from .queues import QueueMemory
from .snapshot import Snapshot

OWN_QUEUE_WATCHED_FOR = 60  # After its worker has gone, if it stays empty.
MOST_LIFETIMES = 200
PREFETCH_MULTIPLIER = 4  # Celery's default, where workers cannot be asked.


@dataclass(frozen=True)
class BacklogMemory:
    queues: Mapping[str, QueueMemory] = field(default_factory=dict)
    lifetimes: Mapping[str, float] = field(default_factory=dict)  # Of tasks that expire.


class Asides(NamedTuple):
    """What is worth reporting, but changes no plan."""

    stranded: int = 0  # In the own queues of workers that are gone.
    abandoned: int = 0  # Held by dead workers, and not yet restored by the broker.
    parked: int = 0
    guessed: bool = False  # The broker shows only lengths, so the tasks are inferred.


def observe(
    snapshot: Snapshot,
    pool: PoolMembers,
    capacity: Capacity,
    memory: BacklogMemory,
    estimate: Callable[[str], Estimate],
) -> tuple[Observation, Asides, BacklogMemory]:
    now, lifetimes = snapshot.now, _lifetimes(pool, memory.lifetimes)
    started: dict[str, float] = defaultdict(float)
    finished: dict[str, float] = defaultdict(float)
    for tally in (tally for report in pool.workers for tally in report.tallies):
        started[tally.task] += tally.started
        finished[tally.task] += sum(count for _, count in (*tally.runs, *tally.failures))

    def in_time(jobs: Sequence[Waiting]) -> list[Waiting]:
        return [_before_expiry(job, lifetimes) for job in jobs if job.jobs]

    order = list(next((w.queue_order for w in pool.workers if w.queue_order), ()))
    ranked: list[backlog.Ranked] = []
    own: dict[str, list[Waiting]] = defaultdict(list)
    workers, kept, stranded = [], {}, 0
    for queue in dict.fromkeys((*pool.queues, *pool.own_queues, *memory.queues)):
        past, lanes = memory.queues.get(queue, QueueMemory()), snapshot.lanes.get(queue, ())
        taken = sum(snapshot.received.get(queue, {}).values())
        if any(lane.in_flight for lane in lanes):
            unseen, passed, past = _in_flight(snapshot, lanes[0], past, capacity.current, estimate)
            workers.append(unseen)
            taken = sum(passed.values())
            for task, count in passed.items():
                started[task] += count
                finished[task] += count
        elif past.parked:
            past = replace(past, parked=0)
        tracked = queues.track(snapshot, queue, past, taken)
        if queue in pool.shares or queue in pool.own_queues:
            kept[queue] = replace(tracked, served_at=now)
            rank = order.index(queue) if queue in order else 0
            jobs = queues.waiting(snapshot, queue, tracked, pool.shares.get(queue, 1.0), rank)
            if queue in pool.own_queues:
                own[pool.own_queues[queue]] += backlog.in_delivery_order(jobs)
            else:
                ranked += jobs
        elif queue not in snapshot.served and (
            tracked.cohorts or 0 <= now - past.served_at < OWN_QUEUE_WATCHED_FOR
        ):
            kept[queue] = tracked
            stranded += sum(lane.length for lane in lanes)

    restored, abandoned = _abandoned(snapshot, pool)
    queued = [*restored, *backlog.in_delivery_order(ranked)]
    for report in capacity.workers:
        held = _held(snapshot, report)
        if capacity.pooled and report.gives_back:  # It would give them to a new replica.
            queued[:0] = [job for job in held if job.ready_at <= now]
            held = [job for job in held if job.ready_at > now]
        workers.append(_worker(report, in_time([*held, *own[report.name]]), capacity))
    tasks = {*started, *(job.task for job in queued)}
    tasks.update(job.task for worker in workers for job in worker.running)
    tasks.update(job.task for worker in workers for job in worker.held)
    seen = Observation(
        now=now,
        current=capacity.current,
        estimates={task: estimate(task).scaled(capacity.stretch) for task in tasks},
        workers=workers,
        queued=in_time(queued),
        starting=capacity.starting,
        started=started,
        finished=finished,
        rate_limits=_rate_limits(capacity),
        overtaking=len(order) > 1,
    )
    guessed = any(
        not lane.sample and lane.length for q in kept for lane in snapshot.lanes.get(q, ())
    )
    asides = Asides(stranded, abandoned, sum(each.parked for each in kept.values()), guessed)
    return seen, asides, BacklogMemory(kept, lifetimes)


def _worker(report: Report, held: Sequence[Waiting], capacity: Capacity) -> Worker:
    running = [Running(task.task, task.age) for task in report.running]
    floor = report.ceiling if capacity.pooled else report.floor
    return Worker(report.name, report.allowance, floor, report.ceiling, running, held)


def _held(snapshot: Snapshot, report: Report) -> list[Waiting]:
    return [
        Waiting(each.task, each.jobs, snapshot.now - each.waited, snapshot.longest_wait(each.queue))
        for each in report.held
    ]


def _lifetimes(pool: PoolMembers, past: Mapping[str, float]) -> dict[str, float]:
    """Only Redis shows a message's `expires`. Elsewhere, tasks are taken to be like the last."""
    tallies = [tally for report in pool.workers for tally in report.tallies if tally.received]
    replaced = {tally.task for tally in tallies}
    lifetimes = {task: seconds for task, seconds in past.items() if task not in replaced}
    for tally in tallies:
        if tally.lifetime:
            lifetimes[tally.task] = min(tally.lifetime, lifetimes.get(tally.task, tally.lifetime))
    return dict(list(lifetimes.items())[-MOST_LIFETIMES:])


def _before_expiry(job: Waiting, lifetimes: Mapping[str, float]) -> Waiting:
    if job.task not in lifetimes:
        return job
    return job._replace(target=min(job.target, max(0.1, backlog.EXPIRY_USED * lifetimes[job.task])))


def _abandoned(snapshot: Snapshot, pool: PoolMembers) -> tuple[list[Waiting], int]:
    """Those that a new worker would restore now, and the number that must wait longer."""
    due, later = [], 0
    for queue in pool.queues:
        for message in snapshot.reading.abandoned.get(queue, ()):
            if message.eta and message.eta <= snapshot.now:
                target = snapshot.longest_wait(queue)
                due.append(Waiting(message.task, pool.shares[queue], message.eta, target))
            else:
                later += 1
    return due, later


def _rate_limits(capacity: Capacity) -> Mapping[str, float]:
    rates: Counter[str] = Counter()
    for report in capacity.workers:
        rates.update(report.rate_limits)
    # Each further replica would bring a rate of its own.
    scale = capacity.ceiling / max(1, capacity.current) if capacity.pooled else 1
    return {task: rate * scale for task, rate in rates.items()}


def _in_flight(
    snapshot: Snapshot,
    lane: backlog.Lane,
    memory: QueueMemory,
    slots: int,
    estimate: Callable[[str], Estimate],
) -> tuple[Worker, dict[str, float], QueueMemory]:
    """Where workers cannot be asked: guess what they run, and how much they got through."""
    # Only tasks with an ETA are taken beyond prefetch, and those need no slot yet.
    beyond_prefetch = lane.in_flight > slots * PREFETCH_MULTIPLIER
    parked = lane.in_flight if beyond_prefetch else min(memory.parked, lane.in_flight)
    active = min(slots, lane.in_flight) if lane.length and parked else lane.in_flight - parked
    mix = memory.mix or snapshot.likely_mix(lane.queue) or {backlog.UNKNOWN: 1.0}
    means = {task: estimate(task).mean for task in mix}
    work = sum(weight * means[task] for task, weight in mix.items())
    busy = min(active, slots)
    elapsed = max(0.0, snapshot.now - (memory.read_at or snapshot.now))
    passed = {task: busy * elapsed * weight / work for task, weight in mix.items()}
    typical = max(mix, key=lambda task: mix[task] * means[task])
    held = [Waiting(typical, active - busy, snapshot.now, snapshot.longest_wait(lane.queue))]
    size, running = max(1, slots), [Running(typical, 0.0)] * busy
    worker = Worker(lane.queue, size, size, size, running, held if active > busy else [])
    return worker, passed, replace(memory, parked=parked)
