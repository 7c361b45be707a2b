"""A tick's outcome for one pool, as its status."""

import math

from ..observing.snapshot import Snapshot
from ..planning import foresight
from ..planning.demand import count_by_task
from ..planning.rules import HOLDS_BACK, Rule
from ..pool_plan import PoolPlan
from ..text import printable
from ..tick import Outcome
from .status import BacklogPart, ExpectedSurge, Status, WorkerStatus

MOST_LISTED = 100
MOST_BACKLOG_PARTS = 15
MOST_EXPECTED = 12
# Under these rules a pool of processes follows its tasks, inside its allowance.
SELF_SIZED = {Rule.IDLE, Rule.ORDINARY, Rule.MINIMUM, Rule.MISSING, Rule.SCHEDULED, Rule.FLOOR}
ADVICE = {
    Rule.MAXIMUM: "Raise MAX_CONCURRENCY or the workers' own limits, or add workers.",
    Rule.CORES: "Add machines, or give these more cores.",
    Rule.MEMORY: "Add machines, or give these more memory.",
    Rule.SATURATED: "Find what the tasks are waiting for, such as a database or an API.",
    Rule.SERIAL: "Give tasks their own MessageGroupId, or use a standard queue.",
    Rule.BUDGET: "Raise MAX_TOTAL_CONCURRENCY, if what it protects can bear more.",
}


def status_of(snapshot: Snapshot, outcome: Outcome, dry_run: bool, notice: str) -> Status:
    state, planned = outcome.state, outcome.planned
    error = outcome.error or snapshot.survey.error
    size, (least, most) = state.history.size, state.history.bounds
    status = Status(
        at=snapshot.now,
        interval=outcome.interval,
        queues=outcome.pool.queues,
        target=snapshot.config.tightest_target((*outcome.pool.queues, *outcome.pool.own_queues)),
        current=size,
        desired=size,
        minimum=least,
        maximum=most,
        replicas=state.fleet.count,
        replica_concurrency=state.fleet.concurrency,
        dry_run=dry_run,
        rule=Rule.ERROR.value,
        reason=f"Holding at {size}: {error}",
        error=error,
        notice=notice,
    )
    if planned:
        _add_observations(status, snapshot, outcome, planned)
        _add_decision(status, outcome, planned)
    status.states = _states(status, outcome)
    status.state, status.advice = status.states[0], _advice(status, snapshot, outcome)
    return status


def _add_observations(status: Status, snapshot: Snapshot, outcome: Outcome, plan: PoolPlan) -> None:
    backlog, asides, limits = plan.plan.backlog, plan.asides, plan.limits
    unattended = not (plan.pool.workers or plan.capacity.pooled or snapshot.survey.error)
    status.observed, status.guessed = True, asides.guessed
    status.queued = backlog.queued + asides.abandoned + asides.stranded
    status.stranded = status.queued if unattended and snapshot.survey.possible else asides.stranded
    status.backlog_seconds, status.oldest_wait = backlog.seconds, backlog.oldest_wait
    status.running, status.formula, status.startup = (
        backlog.running,
        backlog.formula,
        limits.startup,
    )
    if limits.maximum:
        status.minimum, status.maximum = limits.minimum, limits.maximum
    status.workers, status.backlog = _workers(outcome), _backlog(plan)
    expected = foresight.expected(plan.state.planner.foresight, limits, snapshot.calendar)
    status.expected = [
        ExpectedSurge(
            at=each.at,
            until=each.at + each.lasts,
            slots=math.ceil(each.slots / limits.step) * limits.step,
            work=each.work,
            when=each.when,
        )
        for each in sorted(expected)[:MOST_EXPECTED]
    ]


def _add_decision(status: Status, outcome: Outcome, plan: PoolPlan) -> None:
    desired, needed, rule, why, least, _ = plan.proposal
    current = plan.capacity.size
    if plan.limits.on_demand and plan.pool.workers:
        status.allowance = desired
        if rule in SELF_SIZED:
            desired = min(desired, max(least, needed, status.running))
            why += f"; up to {status.allowance} may run" * (status.allowance > desired)
    if outcome.applied and outcome.applied.held_because:
        current = desired = plan.capacity.paid
        rule, why = Rule.UNSAFE, outcome.applied.held_because
    if abandoned := plan.asides.abandoned:
        why += f"; {abandoned} with silent workers come back only at the visibility timeout"
    headline = f"Holding at {current}" if desired == current else f"{current} → {desired}"
    if desired < current and rule in (Rule.DEADLINE, Rule.PACE, Rule.RESERVE, Rule.FORECAST):
        headline += ", which is enough"
    if status.error and status.error not in why:
        why += f"; but {status.error}"
    status.current, status.desired = current, desired
    status.rule = (Rule.ERROR if status.error else rule).value
    status.reason = printable(f"{headline}: {why}", 1000)


def _states(status: Status, outcome: Outcome) -> list[str]:
    plan, controls = outcome.planned, outcome.controls
    no_worker = plan and not (plan.pool.workers or plan.capacity.pooled)
    if plan and no_worker and plan.pool.found and not (status.error or status.queued):
        gone = outcome.state.active_at and not plan.absence.silent
        if gone and not controls.paused:
            return ["retired"]
    limit = HOLDS_BACK.get(plan.proposal.rule) if plan else None
    if plan and not limit and plan.plan.proposal.needed > plan.limits.maximum > 0:
        limit = HOLDS_BACK[Rule.MAXIMUM]  # Under an override too.
    states = {
        "failing": status.error or no_worker,
        "paused": controls.paused,
        "dry run": status.dry_run,
        "overridden": controls.pinned_until > status.at,
        limit: limit,
    }
    return [name for name, holds in states.items() if name and holds] or ["scaling"]


def _advice(status: Status, snapshot: Snapshot, outcome: Outcome) -> str:
    if snapshot.error or snapshot.survey.error:
        return "Check that the broker is up, has no alarm, and can be reached from beat."
    if status.error:
        return "Check the scaler's options and credentials." if outcome.pool.settings.scaler else ""
    if "failing" in status.states:
        return f"Start a worker with -Q {','.join(status.queues)}."
    if status.stranded:
        return "Tasks wait in the queue of a worker that is gone. Start it again, or purge them."
    return next((ADVICE[r] for r, state in HOLDS_BACK.items() if state in status.states), "")


def _workers(outcome: Outcome) -> list[WorkerStatus]:
    grants = outcome.applied.grants if outcome.applied else {}
    return [
        WorkerStatus(
            name=printable(worker.name),
            pool_type=worker.pool_type,
            size=worker.size,
            desired=grants[worker.name].allowance if worker.name in grants else worker.allowance,
            floor=worker.floor,
            ceiling=worker.ceiling,
            running=len(worker.running),
            held=sum(held.jobs for held in worker.held),
            note="draining"
            if worker.draining
            else HOLDS_BACK.get(worker.machine.held_back_by or Rule.IDLE, worker.fixed_because),
        )
        for worker in outcome.pool.workers[:MOST_LISTED]
    ]


def _backlog(plan: PoolPlan) -> list[BacklogPart]:
    seen, estimates = plan.seen, plan.plan.estimates
    jobs = [*seen.queued, *(job for worker in seen.workers for job in worker.held)]
    counts = count_by_task([job for job in jobs if job.ready_at <= seen.now])
    likely = (task for task in counts if round(counts[task]))
    return [
        BacklogPart(
            task=task or "(unknown)",
            queued=round(counts[task]),
            seconds=counts[task] * estimates[task].mean,
            estimate=estimates[task].mean,
            source=estimates[task].source,
        )
        for task in sorted(likely, key=lambda t: -counts[t] * estimates[t].mean)[
            :MOST_BACKLOG_PARTS
        ]
    ]
