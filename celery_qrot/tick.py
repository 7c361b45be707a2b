"""One tick: observe, plan and limit each pool, share the budget, act, and record.

A pool whose step fails is left as it is, and the others go on.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from .background import result_by
from .config import Config
from .durations.estimates import DurationEstimates
from .observing.capacity import Capacity
from .observing.cluster import Cluster
from .observing.membership import PoolMembers
from .observing.snapshot import Snapshot, take_snapshot
from .observing.survey import Question
from .planning.budget import Claim, share_budget
from .planning.planner import after_clock_change
from .planning.rules import Rule
from .pool_plan import Controls, PoolPlan, find_saturation, finished_runs, longest_task, plan_pool
from .scalers.interface import Applied, Order, Scaler
from .scalers.processes import Processes
from .state import LONGEST_INTERVAL, PoolState, stale_after
from .text import describe

logger = logging.getLogger("celery_qrot")

WATCHED_FOR = 3600  # A pool that was found, not named, outlives its workers and work this long.
LONGEST_LEASE = 200.0  # Covers a tick from cron each minute.
PROCESSES = Processes()


@dataclass(frozen=True)
class Outcome:
    pool: PoolMembers
    state: PoolState
    controls: Controls
    interval: float
    planned: PoolPlan | None = None
    applied: Applied | None = None
    error: str = ""


@dataclass(frozen=True)
class Tick:
    config: Config
    cluster: Cluster
    scalers: Mapping[str, Scaler]  # For the pools that do not resize processes.
    estimates: DurationEstimates
    owner: str = "unnamed"
    interval: float | None = None  # Learned from the gaps between ticks, if not given.
    dry_run: bool = False
    io_timeout: float = 2.0
    clock: Callable[[], float] = time.time

    def observe(self, states: Mapping[str, PoolState]) -> Snapshot:
        now = self.clock()
        watched = {n: s for n, s in states.items() if now - s.active_at < WATCHED_FOR}
        queues = {name: state.queues for name, state in watched.items()}
        also_read = {queue for state in watched.values() for queue in state.backlog.queues}
        question = _question(list(states.values()), now)
        return take_snapshot(
            self.cluster, self.config, question, queues, also_read, self.estimates, self.clock
        )

    def scale(
        self, snapshot: Snapshot, states: Mapping[str, PoolState], led: Mapping[str, Controls]
    ) -> list[Outcome]:
        """Decide for the pools in `led`, and act on it."""
        outcomes = {}
        for pool in (each for each in snapshot.pools if each.name in led):
            state = _ticked(states.get(pool.name) or PoolState(), pool, snapshot.now)
            interval = self.interval or state.interval
            outcomes[pool.name] = Outcome(
                pool, state, led[pool.name], interval, error=snapshot.error
            )
        if not snapshot.error:
            outcomes = self._plan(snapshot, outcomes)
            outcomes = self._share_budget(snapshot, states, outcomes)
            if not self.dry_run:
                outcomes = self._act(snapshot, outcomes)
        return list(outcomes.values())

    def _plan(self, snapshot: Snapshot, before: Mapping[str, Outcome]) -> dict[str, Outcome]:
        outcomes, capacities = dict(before), dict[str, Capacity]()
        counts = {name: self._scaler(name).count() for name in outcomes}
        deadline = time.monotonic() + self.io_timeout
        for name, scaler in ((name, self._scaler(name)) for name in before):
            count = None
            with _failing_alone(outcomes, name, scaler.explain):
                count = result_by(counts[name], deadline)
            with _failing_alone(outcomes, name, _fault):
                pool, state = outcomes[name].pool, outcomes[name].state
                capacity, fleet = scaler.capacity(snapshot, pool, state.fleet, count)
                saturation = find_saturation(snapshot, pool, capacity, state)
                state = replace(state, fleet=fleet, saturation=saturation)
                outcomes[name] = replace(outcomes[name], state=state)
                runs, failures = finished_runs(pool, saturation.slowdown)
                for task in {**runs, **failures}:
                    self.estimates.learn(task, runs.get(task, ()), failures.get(task, ()))
                missing = outcomes[name].error or capacity.missing
                capacities[name] = replace(capacity, missing=missing)
        for name, capacity in capacities.items():
            with _failing_alone(outcomes, name, _fault):
                o = outcomes[name]
                planned = plan_pool(
                    snapshot, o.pool, capacity, o.state, o.controls, self.estimates, o.interval
                )
                outcomes[name] = replace(o, state=planned.state, planned=planned)
        return outcomes

    def _share_budget(
        self, snapshot: Snapshot, states: Mapping[str, PoolState], before: Mapping[str, Outcome]
    ) -> dict[str, Outcome]:
        outcomes = dict(before)
        if not (budget := self.config.max_total_concurrency):
            return outcomes
        plans = {name: o.planned for name, o in outcomes.items() if o.planned and not o.error}
        claims = {
            name: Claim(
                p.proposal,
                p.capacity.floor,
                p.capacity.occupied,
                p.limits.step,
                p.plan.backlog.time_left,
            )
            for name, p in plans.items()
        }
        elsewhere = sum(p.absence.slots_for_budget for p in plans.values() if p.limits.on_demand)
        for pool in (each for each in snapshot.pools if each.name not in plans):
            fleet = states.get(pool.name, PoolState()).fleet
            answering = sum(worker.occupied for worker in pool.workers)
            elsewhere += max(answering, (fleet.count or 0) * fleet.concurrency)
        for name, proposal in share_budget(budget, elsewhere, claims).items():
            outcomes[name] = replace(
                outcomes[name], planned=replace(plans[name], proposal=proposal)
            )
        return outcomes

    def _act(self, snapshot: Snapshot, before: Mapping[str, Outcome]) -> dict[str, Outcome]:
        outcomes = dict(before)
        under_way = {
            name: self._scaler(name).apply(self._order(snapshot, o.planned, o.controls))
            for name, o in outcomes.items()
            if o.planned and not o.error
        }
        deadline = time.monotonic() + self.io_timeout
        for name in sorted(under_way, key=self.scalers.__contains__):  # Slow platforms last.
            with _failing_alone(outcomes, name, self._scaler(name).explain):
                applied = result_by(under_way[name], deadline)
                state = replace(outcomes[name].state, fleet=applied.memory)
                outcomes[name] = replace(outcomes[name], state=state, applied=applied)
                with _failing_alone(outcomes, name, _unsent):
                    self.cluster.send(applied.commands)
        return outcomes

    def _order(self, snapshot: Snapshot, planned: PoolPlan, controls: Controls) -> Order:
        backlog, missing = planned.plan.backlog, planned.constraints.missing
        busy = backlog.queued or backlog.running or planned.asides.parked
        return Order(
            snapshot,
            planned.pool,
            planned.capacity,
            planned.state.fleet,
            planned.proposal,
            planned.plan.claims,
            self.owner,
            lease=min(LONGEST_LEASE, stale_after(planned.limits.interval)),
            lasting=controls.paused or bool(self.config.max_total_concurrency),
            may_shrink=not missing and planned.proposal.rule is not Rule.PAUSED,
            idle=not (busy or missing) and snapshot.survey.sees_running,
            longest_task=longest_task(snapshot, planned, self.estimates),
        )

    def _scaler(self, name: str) -> Scaler:
        return self.scalers.get(name, PROCESSES)


@contextmanager
def _failing_alone(
    outcomes: dict[str, Outcome], name: str, explain: Callable[[Exception], str]
) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        outcomes[name] = replace(outcomes[name], error=explain(error))


def _fault(error: Exception) -> str:
    logger.debug("Planning failed.", exc_info=error)
    return f"planning failed ({describe(error)})"


def _unsent(error: Exception) -> str:
    return f"the workers could not be told ({describe(error)})"


def _ticked(state: PoolState, pool: PoolMembers, now: float) -> PoolState:
    gap, gaps, planner = now - state.at, state.gaps, state.planner
    if gap < 0:
        planner = after_clock_change(planner)
    elif gap < LONGEST_INTERVAL:
        gaps = [*gaps[-4:], max(0.1, gap)]
    return replace(state, at=now, gaps=gaps, queues=pool.queues, planner=planner)


def _question(states: Sequence[PoolState], now: float) -> Question:
    pages = sorted((page, b) for s in states for b, (page, _) in s.attendance.pages.items())
    waits = {
        queue: wait + now - memory.read_at
        for state in states
        for queue, memory in state.backlog.queues.items()
        if queue in state.queues and (wait := memory.longest_possible_wait) is not None
        if memory.read_at and memory.read_at <= now
    }
    return Question({boot: page for page, boot in pages}, waits)
