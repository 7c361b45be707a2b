"""A tick's outcome for one pool, as what is stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..observing.snapshot import Snapshot
from ..planning.rules import HOLDS_BACK, Rule
from ..pool_plan import PoolPlan
from ..state import HistoryMemory, PoolState, stale_after
from ..tick import Outcome
from ..worker.report import Tally
from . import incidents, lateness
from .describing import status_of
from .incidents import Incident
from .status import Status

TIDY_EVERY = 300
OWN_QUEUE = "(a worker's own)"
# Holding for any of these is just keeping up, and not worth an entry each time.
ROUTINE = {Rule.BUSY, Rule.DEADLINE, Rule.IDLE, Rule.MINIMUM, Rule.PACE, Rule.RESERVE}


class Late(NamedTuple):
    task: str
    queue: str
    tasks: int
    longest_wait: float
    cause: str


class Record(NamedTuple):
    name: str
    status: Status
    state: PoolState
    sample: dict[str, float] | None  # None leaves a gap.
    noteworthy: bool
    reached: tuple[float, int] | None  # An earlier decision's time, and the size that followed.
    started: Sequence[Tally]
    late: Sequence[Late]
    incident: Incident | None
    tidy: bool


def record(snapshot: Snapshot, outcome: Outcome, dry_run: bool, notice: str) -> Record:
    status, plan, past = (
        status_of(snapshot, outcome, dry_run, notice),
        outcome.planned,
        outcome.state,
    )
    own = outcome.pool.own_queues
    tallies = [t for worker in outcome.pool.workers for t in worker.tallies] if plan else []
    started = [replace(t, queue=OWN_QUEUE) if t.queue in own else t for t in tallies if t.started]
    causes = lateness.note(past.history.causes, status, outcome)
    limited = plan.seen.rate_limits if plan else {}
    late = [
        Late(
            t.task,
            t.queue,
            t.late,
            t.longest_wait,
            lateness.cause_of(causes, status.at - t.longest_wait, t.task in limited),
        )
        for t in started
        if t.late
    ]
    troubles, incident = incidents.follow(past.incidents, outcome.pool.name, status, bool(late))
    entry = _entry(status)
    after_a_change = entry == "routine" and past.history.last_entry.startswith("to ")
    noteworthy = entry != past.history.last_entry and not after_a_change
    awaited, reached = past.history.awaited, None
    if plan and awaited:
        reached = awaited[0], plan.capacity.paid - len(plan.capacity.starting)
        awaited = None if reached[1] == awaited[1] else awaited
    if noteworthy and status.desired != status.current:
        awaited = None if dry_run else (status.at, status.desired)
    tidy = abs(status.at - past.history.tidied_at) > TIDY_EVERY
    history = HistoryMemory(
        size=status.current,
        bounds=(status.minimum, status.maximum),
        last_entry=entry,
        awaited=awaited,
        tidied_at=status.at if tidy else past.history.tidied_at,
        causes=causes,
    )
    state = replace(past, history=history, incidents=troubles)
    sample = _sample(plan, status, tallies) if plan and status.state != "retired" else None
    return Record(
        outcome.pool.name, status, state, sample, noteworthy, reached, started, late, incident, tidy
    )


def _entry(status: Status) -> str:
    """History gets a row whenever this changes. A worker's own forks do not change it."""
    rule = Rule(status.rule)
    if status.allowance is not None and rule in (Rule.IDLE, Rule.ORDINARY, Rule.MINIMUM):
        return "ordinary"
    if rule in (Rule.ERROR, Rule.MISSING, Rule.UNSAFE):
        return status.error or status.reason.partition(": ")[2].partition("; up to")[0]
    if rule in HOLDS_BACK or (status.allowance is not None and rule is not Rule.DEADLINE):
        return f"{rule.value} {status.desired if rule not in (Rule.FLOOR, Rule.SCHEDULED) else ''}"
    if status.desired != status.current or status.allowance is not None:
        return f"to {status.desired}"
    return "routine" if rule in ROUTINE or rule is Rule.FORECAST else status.reason


def _sample(plan: PoolPlan, status: Status, tallies: Sequence[Tally]) -> dict[str, float]:
    arrived, paid, workers = plan.plan.arrived, plan.capacity.paid, plan.pool.workers
    seconds = (
        arrived.seconds if 0 < arrived.seconds < stale_after(status.interval) else status.interval
    )
    # Slots that are missing because something is down were not saved.
    working = "failing" not in status.states and not plan.absence.silent
    spared = max(0, plan.limits.maximum - paid) if working else 0
    sizes = [worker.machine.child_bytes for worker in workers if worker.machine.child_bytes]
    return {
        "at": round(status.at),
        "size": paid,
        "busy": status.running,
        "minimum": status.minimum if status.rule == Rule.PAUSED else plan.proposal.least,
        "maximum": plan.limits.maximum,
        "queued": status.queued,
        "backlog": status.backlog_seconds,
        "wait": max([status.oldest_wait, *(tally.longest_wait for tally in tallies)]),
        "target": status.target,
        "seconds": seconds,
        "slot_seconds": paid * seconds,
        "saved_seconds": spared * seconds,
        "saved_megabyte_seconds": spared * seconds * sum(sizes) / (len(sizes) or 1) / 2**20,
        "worked": sum(s * count for t in tallies for s, count in (*t.runs, *t.failures)),
        "arrived": arrived.jobs,
        "arrived_work": arrived.work,
        "started": sum(tally.started for tally in tallies),
        "late": sum(tally.late for tally in tallies),
    }
