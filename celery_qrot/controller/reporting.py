"""A pool's turn, as its status and its entry in the history."""

from ..history.records import Record
from ..history.status import BacklogPart, Status, WorkerStatus, patience
from ..models import Sample
from ..planning.demand import count_by_task
from ..text import printable
from .bounds import usual_bounds
from .state import PoolState
from .turn import Turn

MOST_LISTED = 100
MOST_BACKLOG_PARTS = 15
# Holding for any of these is just keeping up, and not worth an entry each time.
ROUTINE = {"busy", "deadline", "idle", "minimum", "pace"}


def status_of_turn(turn: Turn, dry_run: bool, notice: str) -> Status:
    decision, spec = turn.decision, turn.spec
    usual = usual_bounds(turn.group.settings, turn.capacity)
    unsent = turn.error and decision.rule != "missing"
    states = {
        "failing": turn.error or not (turn.group.members or turn.group.settings.scaler),
        "paused": turn.override == "paused",
        "dry run": dry_run,
        "overridden": turn.override in ("pinned", "floor"),
        "at its limit": decision.rule == "maximum",
    }
    return Status(
        at=turn.scene.now,
        interval=spec.interval,
        state=next((name for name, holds in states.items() if holds), "scaling"),
        queues=turn.group.queues,
        observed=True,
        queued=decision.queued,
        backlog_seconds=decision.backlog_seconds,
        oldest_wait=decision.oldest_wait,
        target=spec.target,
        running=decision.running,
        current=decision.current,
        desired=decision.desired,
        formula=decision.formula,
        minimum=usual.minimum,
        maximum=usual.maximum,
        replicas=turn.state.fleet.count,
        startup=spec.startup,
        dry_run=dry_run,
        rule="error" if turn.error else decision.rule,
        reason=printable(decision.reason + (f"; but {turn.error}" if unsent else ""), 1000),
        error=turn.error,
        notice=notice,
        workers=_workers(turn),
        backlog=_backlog(turn),
    )


def status_of_failure(state: PoolState, error: str, target: float, interval: float) -> Status:
    return Status(
        at=state.at,
        interval=interval,
        state="failing",
        queues=state.queues,
        target=target,
        current=state.size,
        desired=state.size,
        replicas=state.fleet.count,
        rule="error",
        reason=f"Holding at {state.size}: {error}",
        error=error,
    )


def record(pool_id: int, state: PoolState, status: Status, turn: Turn | None) -> Record:
    reached = None
    if turn and state.awaited:
        at, desired = state.awaited
        size = turn.capacity.paid - len(turn.capacity.starting)
        reached = at, size
        if size == desired:
            state.awaited = None
    if status.desired != status.current:
        entry = f"{status.current} to {status.desired} {status.error}"
        noteworthy = entry != state.last_entry
        if noteworthy:
            state.awaited = None if status.dry_run else (status.at, status.desired)
    elif status.rule in ROUTINE:
        entry, after_a_change = "routine", state.last_entry[:1].isdigit()
        noteworthy = entry != state.last_entry and not after_a_change
    else:
        entry = status.rule if status.rule == "maximum" else status.reason
        noteworthy = entry != state.last_entry
    state.last_entry = entry
    state.size = status.current if status.dry_run or status.error else status.desired
    sample = _sample(turn, status) if turn else None
    return Record(pool_id, status, state.model_dump_json(), sample, noteworthy, reached)


def _sample(turn: Turn, status: Status) -> Sample:
    tallies = [tally for worker in turn.group.members for tally in worker.tallies]
    arrived = turn.decision.arrived
    seconds = (
        arrived.seconds if 0 < arrived.seconds < patience(status.interval) else status.interval
    )
    return Sample(
        at=round(status.at),
        size=turn.capacity.paid,
        busy=sum(len(worker.running) for worker in turn.group.members) or status.running,
        minimum=turn.spec.minimum if turn.override != "paused" else status.minimum,
        maximum=status.maximum,
        queued=status.queued,
        backlog=status.backlog_seconds,
        wait=max([status.oldest_wait, *(tally.longest_wait for tally in tallies)]),
        target=status.target,
        seconds=seconds,
        slot_seconds=turn.capacity.paid * seconds,
        worked=sum(length * count for tally in tallies for length, count in tally.runs),
        arrived=arrived.jobs,
        arrived_work=arrived.work,
        started=sum(tally.started for tally in tallies),
        late=sum(tally.late for tally in tallies),
    )


def _workers(turn: Turn) -> list[WorkerStatus]:
    return [
        WorkerStatus(
            name=printable(worker.name),
            pool_type=worker.pool_type,
            size=worker.size,
            desired=turn.sizes.get(worker.name, worker.size),
            floor=worker.floor,
            ceiling=worker.ceiling,
            running=len(worker.running),
            held=sum(held.jobs for held in worker.held),
            note="draining" if worker.draining else worker.fixed_because,
        )
        for worker in turn.group.members[:MOST_LISTED]
    ]


def _backlog(turn: Turn) -> list[BacklogPart]:
    seen = turn.seen
    jobs = [*seen.queued, *(job for worker in seen.workers for job in worker.held)]
    counts = count_by_task([job for job in jobs if job.ready_at <= seen.now])
    heaviest = sorted(counts, key=lambda task: -counts[task] * seen.estimates[task].mean)
    return [
        BacklogPart(
            task=task or "(unknown)",
            queued=round(counts[task]),
            seconds=counts[task] * seen.estimates[task].mean,
            estimate=seen.estimates[task].mean,
            source=seen.estimates[task].source,
        )
        for task in heaviest[:MOST_BACKLOG_PARTS]
    ]
