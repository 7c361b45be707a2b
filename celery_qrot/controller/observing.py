"""From readings and reports to what the planner is told about one pool."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..conf import Config
from ..durations.book import Book
from ..planning import backlog
from ..planning.values import Observation, Running, Waiting, Worker
from ..scalers.capacity import Capacity
from ..worker.report import Report, Tally
from .grouping import Group
from .state import PoolState
from .survey import Survey


@dataclass(frozen=True)
class Scene:
    """What a tick saw, for all pools."""

    now: float
    config: Config
    survey: Survey
    lanes: Mapping[str, Sequence[backlog.Lane]]
    received: Mapping[str, Mapping[str, float]]  # By queue and task, since the last tick.
    book: Book
    likely_mix: Callable[[str], Mapping[str, float]]

    def mix(self, queue: str, state: PoolState) -> Mapping[str, float]:
        return state.mixes.get(queue) or self.likely_mix(queue)


def observe(scene: Scene, group: Group, state: PoolState, capacity: Capacity) -> Observation:
    resizable = not group.settings.scaler
    workers = [_worker(scene, report, resizable) for report in capacity.workers]
    outside = [
        Running(t.task, t.age)
        for r in group.outsiders
        for t in r.running
        if t.queue in group.queues
    ]
    outside = outside[: round(len(outside) * max(group.shares.values()))]
    workers.append(Worker("", len(outside), len(outside), len(outside), outside, managed=False))

    started: dict[str, float] = defaultdict(float)
    finished: dict[str, float] = defaultdict(float)
    for tally, share in _tallies(group):
        started[tally.task] += tally.started * share
        finished[tally.task] += sum(count for _, count in tally.runs) * share
    taken = {queue: sum(scene.received.get(queue, {}).values()) for queue in group.queues}
    for queue in group.queues:
        state.mixes[queue] = backlog.remix(
            state.mixes.get(queue, {}), scene.received.get(queue, {})
        )
        for lane in scene.lanes.get(queue, ()):
            if lane.in_flight:
                unseen, passed = _in_flight(scene, state, lane, capacity.current)
                workers.append(unseen)
                taken[queue] = sum(passed.values())
                for task, count in passed.items():
                    started[task] += count
                    finished[task] += count
    queued = _queued(scene, group, state, taken)

    rates: Counter[str] = Counter()
    for report in capacity.workers:
        rates.update(report.rate_limits)
    if not resizable and capacity.workers:  # Each replica brings its own allowance.
        rates = Counter(
            {t: r * capacity.ceiling / max(1, capacity.current) for t, r in rates.items()}
        )
    tasks = {*started, *(job.task for job in queued)}
    tasks.update(job.task for worker in workers for job in worker.running)
    tasks.update(job.task for worker in workers for job in worker.held)
    return Observation(
        now=scene.now,
        current=capacity.current,
        estimates={task: scene.book.estimate(task) for task in tasks},
        workers=workers,
        queued=queued,
        starting=capacity.starting,
        outside=len(outside),
        started=started,
        finished=finished,
        rate_limits=rates,
        missing=capacity.missing,
    )


def _worker(scene: Scene, report: Report, resizable: bool) -> Worker:
    running = [Running(task.task, task.age) for task in report.running]
    held = [
        Waiting(each.task, each.jobs, scene.now - each.waited, scene.config.target_for(each.queue))
        for each in report.held
    ]
    floor = report.floor if resizable else report.ceiling
    return Worker(report.name, report.size, floor, report.ceiling, running, held)


def _tallies(group: Group) -> list[tuple[Tally, float]]:
    own = [(tally, 1.0) for report in group.members for tally in report.tallies]
    shared = (t for report in group.outsiders for t in report.tallies if t.queue in group.queues)
    return own + [(tally, group.shares[tally.queue]) for tally in shared]


def _in_flight(
    scene: Scene, state: PoolState, lane: backlog.Lane, slots: int
) -> tuple[Worker, dict[str, float]]:
    """Where workers cannot be asked: guess what they run, and how much they got through."""
    mix = scene.mix(lane.queue, state) or {backlog.UNKNOWN: 1.0}
    means = {task: scene.book.estimate(task).mean for task in mix}
    work = sum(weight * means[task] for task, weight in mix.items())
    busy = min(lane.in_flight, slots)
    elapsed = scene.now - (state.read_at or scene.now)
    passed = {task: busy * elapsed * weight / work for task, weight in mix.items()}
    typical = max(mix, key=lambda task: mix[task] * means[task])
    target = scene.config.target_for(lane.queue)
    held = (
        [Waiting(typical, lane.in_flight - busy, scene.now, target)]
        if lane.in_flight > busy
        else []
    )
    size = max(1, slots)
    return Worker(lane.queue, size, size, size, [Running(typical, 0.0)] * busy, held), passed


def _queued(
    scene: Scene, group: Group, state: PoolState, taken: Mapping[str, float]
) -> list[Waiting]:
    ranked: list[backlog.Ranked] = []
    cohorts, now = {}, scene.now
    for queue in group.queues:
        first, target = len(ranked), scene.config.target_for(queue)
        last_look = state.read_at if queue in state.waits else None
        for lane in scene.lanes.get(queue, ()):
            if not lane.length:
                continue
            key = f"{lane.priority} {queue}"
            gone = taken[queue] if lane.taken is None else lane.taken
            cohorts[key] = backlog.track(
                state.cohorts.get(key, ()), lane.length, gone, last_look, now
            )
            mix = scene.mix(queue, state)
            ranked += backlog.expand(lane, cohorts[key], mix, target, now, group.shares[queue])
        oldest = min((job.ready_at for _, job in ranked[first:]), default=math.inf)
        state.waits[queue] = max(0.0, now - oldest)
    state.cohorts, state.read_at = cohorts, now
    return [job for job in backlog.in_delivery_order(ranked) if job.jobs]
