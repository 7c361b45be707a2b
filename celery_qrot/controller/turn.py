"""One pool's part in a tick."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from django.utils.module_loading import import_string

from .. import conf
from ..background import Background, result_by
from ..brokers.control import Control
from ..history.status import patience
from ..models import Pool
from ..planning.planner import decide
from ..planning.sharing import share
from ..planning.values import Decision, Observation, Spec
from ..scalers import ReplicaScaler, processes
from ..scalers.capacity import Capacity
from ..scalers.replicas import Change, Fleet
from ..text import describe
from .bounds import bounds_now
from .grouping import Group
from .observing import Scene, observe
from .state import PoolState

T = TypeVar("T")

PAGES_REMEMBERED_FOR = 900  # Longer than workers keep pages, so none is counted twice.


class Platform:
    """A pool's scaler, kept off the tick's thread so that other pools go on if it hangs."""

    def __init__(self, settings: conf.Scaler) -> None:
        self._settings = settings
        self._background = Background("scaler")

    @cached_property
    def _scaler(self) -> ReplicaScaler:
        return import_string(self._settings.backend)(**self._settings.options)

    def start(self, call: Callable[[ReplicaScaler], T]) -> Future[T]:
        return self._background.start(lambda: call(self._scaler))

    def explain(self, error: Exception) -> str:
        return f"the scaler failed ({describe(error, self._settings.secrets)})"


def _count(scaler: ReplicaScaler) -> int | None:
    count = scaler.count()
    return None if count is None else int(count)  # A wrong type must fail only its own pool.


class Turn:
    """Call `plan`, then unless it is a dry run `act` and `finish`."""

    capacity: Capacity
    seen: Observation
    spec: Spec
    decision: Decision

    def __init__(
        self, scene: Scene, group: Group, state: PoolState, row: Pool, platform: Platform | None
    ) -> None:
        self.scene, self.group, self.state, self.row = scene, group, state, row
        self.error = self.override = ""
        self.sizes: dict[str, int] = {}
        self._platform = platform
        self._counting = platform.start(_count) if platform else None
        self._fleet: Fleet | None = None
        self._moving: Future[Change] | None = None

    def plan(self, app: Any, interval: float, deadline: float) -> None:
        scene, group, state = self.scene, self.group, self.state
        capacity = self._capacity(deadline)
        missing = self.error or self._roll_call(interval) or capacity.missing
        self.capacity = capacity = replace(capacity, missing=missing)
        self.seen = observe(scene, group, state, capacity)
        least, most, override, why = bounds_now(group.settings, capacity, self.row, app, scene.now)
        target = scene.config.tightest_target(group.queues)
        self.spec = Spec(target, least, most, interval, capacity.startup, capacity.step)
        decision, state.planner = decide(self.spec, self.seen, state.planner)

        if not group.members and not self._platform:
            decision = replace(decision, rule="missing", why=missing)
        elif override in ("paused", "pinned") or (override and decision.rule == "minimum"):
            decision = replace(decision, rule=override, why=why)
        elif group.members and not self._platform and all(w.fixed_because for w in group.members):
            decision = replace(decision, rule="fixed", why=group.members[0].fixed_because)
        self.decision, self.override = decision, override
        if self._fleet:
            unsure = missing or not scene.survey.sees_running
            self._fleet.note_activity(bool(decision.queued or decision.running or unsure))
        elif decision.rule in ("paused", "missing") and decision.desired == decision.current:
            self.sizes = {worker.name: worker.size for worker in group.members}
        else:
            own = [worker for worker in self.seen.workers if worker.managed]
            self.sizes = share(decision.desired, own, decision.needs)

    def act(self, control: Control, owner: str) -> None:
        if not self._platform:
            processes.resize(
                control, self.group.members, self.sizes, patience(self.spec.interval), owner
            )
        elif (fleet := self._fleet) and not self.error:
            count = math.ceil(self.decision.desired / self.capacity.step)
            if self.capacity.missing or self.override == "paused":
                count = max(count, fleet.count)
            self._moving = self._platform.start(
                lambda scaler: fleet.move(scaler, count, self._longest_task())
            )

    def finish(self, control: Control, deadline: float) -> None:
        if not (self._moving and self._fleet and self._platform):
            return
        try:
            change = result_by(self._moving, deadline)
        except Exception as error:
            self.error = self._platform.explain(error)
            return
        drain, resume = self._fleet.settle(change)
        control.tell("qrot_drain", {"lease": patience(self.spec.interval)}, drain)
        control.tell("qrot_drain", {"lease": 0}, resume)
        for worker in self.group.members:
            if worker.boot in self.state.fleet.leaving:
                self.state.answered_at.pop(worker.name, None)  # Its silence is expected.
        if change.held_because:
            size = change.count * self.capacity.step
            self.decision = replace(
                self.decision, current=size, desired=size, rule="unsafe", why=change.held_because
            )

    def _capacity(self, deadline: float) -> Capacity:
        if not (self._platform and self._counting):
            return processes.capacity(self.group.members)
        count = None
        try:
            count = result_by(self._counting, deadline)
        except Exception as error:
            self.error = self._platform.explain(error)
        workers = self.group.members if self.scene.survey.possible else None
        self._fleet = Fleet(self.group.settings, self.state.fleet, count, workers, self.scene.now)
        return self._fleet.capacity()

    def _roll_call(self, interval: float) -> str:
        """Note who answered, and say who is missing. Silence means unknown, not idle."""
        scene, group, state, now = self.scene, self.group, self.state, self.scene.now
        state.pages = {
            b: seen for b, seen in state.pages.items() if now - seen[1] < PAGES_REMEMBERED_FOR
        }
        state.pages |= {w.boot: (w.page, now) for w in (*group.members, *group.outsiders)}
        answered = {report.name for report in scene.survey.reports}
        silent = {
            name: at
            for name, at in state.answered_at.items()
            if name not in answered and 0 <= now - at < patience(interval)
        }
        state.answered_at = {**silent, **{worker.name: now for worker in group.members}}
        if silent:
            others = f" and {len(silent) - 1} more" if len(silent) > 1 else ""
            return f"{min(silent)}{others} did not answer"
        if group.members or self._platform:
            return ""
        if not scene.survey.possible:
            return "remote control is off or the broker has none, so only a SCALER can resize"
        if scene.survey.strangers:
            return f"{min(scene.survey.strangers)} lacks celery_qrot, and no other worker answered"
        if group.outsiders:
            return f"no worker consumes exactly {', '.join(group.queues)}"
        return "no worker answered"

    def _longest_task(self) -> float:
        """Twice the longest that the pool's tasks are known to take. Endless if one is unknown."""
        mixes = (self.scene.mix(queue, self.state) for queue in self.group.queues)
        tasks = {*self.seen.estimates, *(task for mix in mixes for task in mix)}
        estimates = [self.scene.book.estimate(task) for task in tasks]
        ages = [job.age for worker in self.seen.workers for job in worker.running]
        longest = (math.inf if e.source == "default" else e.points[-1][0] for e in estimates)
        return 2 * max([*longest, *ages], default=math.inf)
