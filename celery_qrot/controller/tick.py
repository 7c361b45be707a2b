"""The order of work in a tick, and what happens when a part of it fails."""

import logging
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from ..background import Background
from ..brokers import Broker
from ..conf import config
from ..history.status import DEFAULT_INTERVAL, Status, status_of
from ..models import Pool
from ..planning.backlog import Lane
from ..planning.durations import Point
from ..signals import decided
from ..text import describe
from . import reporting
from .archive import Archive
from .grouping import Group, group
from .observing import Scene
from .routes import likely_mix
from .state import PoolState
from .survey import Survey, Surveyor
from .turn import Platform, Turn

logger = logging.getLogger("celery_qrot")

SHORTEST_LEASE = 10.0


class Controller:
    """`once` is for a process that ticks one time: it can wait longer, having no second chance."""

    def __init__(
        self,
        app: Any,
        *,
        once: bool = False,
        interval: float | None = None,
        only: str | None = None,
        dry_run: bool = False,
    ) -> None:
        self._app, self._config = app, config()
        self._once, self._interval, self._only = once, interval, only
        self._dry_run, self._asked_to_look = dry_run or self._config.dry_run, dry_run
        self._patience = 10.0 if once else 2.0
        self._owner = uuid.uuid4().hex[:12]
        self._broker = Broker(app)
        self._surveyor = Surveyor(self._broker)
        self._platforms = {n: Platform(p.scaler) for n, p in self._config.pools.items() if p.scaler}
        self._receivers = Background("signal")
        self.archive = Archive(self._config, self._owner, self._patience)
        self.followed: list[str] = []  # Pools that another process decided for at the last tick.

    def tick(self) -> dict[str, Status]:
        archive = self.archive
        archive.load()
        if archive.feed:
            archive.feed.refresh(time.time(), patience=2.0 if self._once else 0.0)
            archive.book.appsignal = archive.feed.cached.means
        scene, groups, error = self._observe()
        archive.states = {g.name: archive.states.get(g.name) or PoolState() for g in groups}
        led = self._lead(groups)
        self.followed = [g.name for g in groups if g not in led]
        planned = groups if self._asked_to_look else led
        for each in planned:
            state = archive.states[each.name]
            state.start_tick(scene.now)
            state.queues = each.queues
            if each.members or state.cohorts:
                state.active_at = scene.now
        turns = {} if error else self._take_turns(scene, planned)

        statuses = {each.name: self._status(each, turns.get(each.name), error) for each in planned}
        self._record({each.name: statuses[each.name] for each in led}, turns, scene.now)
        if self._asked_to_look:
            archive.hand_over()  # A look must never keep beat from scaling.
        rows = (archive.rows[name] for name in self.followed if name in archive.rows)
        return {**{row.name: status_of(row, scene.now) for row in rows}, **statuses}

    def close(self) -> None:
        self._broker.close()
        self.archive.hand_over()

    def _observe(self) -> tuple[Scene, list[Group], str]:
        error = ""
        # A connection that the broker has dropped fails once, so it gets a second try.
        for _ in range(2 if self._broker.connected else 1):
            try:
                survey = self._surveyor.survey(self.archive.states.values())
                groups = self._group(survey)
                lanes = self._broker.read({queue for each in groups for queue in each.queues})
                return self._scene(survey, lanes), groups, ""
            except Exception as failure:
                error = f"the broker could not be read ({describe(failure)})"
                self._broker.close(politely=False)
        return self._scene(Survey(), []), self._group(Survey()), error

    def _group(self, survey: Survey) -> list[Group]:
        default = self._app.conf.task_default_queue
        groups = group(self._config, survey.reports, self.archive.states, default, time.time())
        return [each for each in groups if self._only in (None, each.name)]

    def _scene(self, survey: Survey, lanes: Sequence[Lane]) -> Scene:
        by_queue = defaultdict(list)
        for lane in lanes:
            by_queue[lane.queue].append(lane)
        received: dict[str, Counter[str]] = defaultdict(Counter)
        for tally in (tally for report in survey.reports for tally in report.tallies):
            received[tally.queue][tally.task] += tally.received
        book = self.archive.book
        frequencies = cache(book.frequencies)
        mix = cache(lambda queue: likely_mix(self._app, frequencies(), queue))
        return Scene(time.time(), self._config, survey, by_queue, received, book, mix)

    def _lead(self, groups: list[Group]) -> list[Group]:
        archive = self.archive
        interval = max(map(self._interval_of, archive.states.values()), default=DEFAULT_INTERVAL)
        if archive.claim([each.name for each in groups], max(SHORTEST_LEASE, 3 * interval)):
            return [each for each in groups if archive.rows[each.name].owner == self._owner]

        # Without the database, the workers know who has been steering them.
        def is_ours(each: Group) -> bool:
            if each.settings.scaler:
                row = archive.rows.get(each.name)
                return not row or row.owner == self._owner
            owners = (worker.steered_by for worker in each.members if worker.steered_by)
            return min(owners, default=self._owner) == self._owner

        return [each for each in groups if is_ours(each)]

    def _take_turns(self, scene: Scene, groups: list[Group]) -> dict[str, Turn]:
        archive, control = self.archive, self._broker.control
        runs: dict[str, list[Point]] = defaultdict(list)
        for report in {w.boot: w for g in groups for w in (*g.members, *g.outsiders)}.values():
            for tally in report.tallies:
                runs[tally.task] += tally.runs
        for task, points in runs.items():
            if points:
                archive.book.learn(task, points)

        turns = [
            Turn(
                scene,
                g,
                archive.states[g.name],
                archive.rows.get(g.name, Pool()),
                self._platforms.get(g.name),
            )
            for g in sorted(groups, key=lambda each: each.name in self._platforms)
        ]
        deadline = time.monotonic() + self._patience
        for turn in turns:
            turn.plan(self._app, self._interval_of(turn.state), deadline)
            self._send(turn, turn.act, control, self._owner)
        deadline = time.monotonic() + self._patience
        for turn in turns:
            self._send(turn, turn.finish, control, deadline)
        return {turn.group.name: turn for turn in turns}

    def _send(self, turn: Turn, step: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self._dry_run:
                step(*arguments)
        except Exception as error:
            turn.error = f"the workers could not be told ({describe(error)})"

    def _status(self, each: Group, turn: Turn | None, error: str) -> Status:
        if turn:
            problem = self.archive.feed.cached.problem if self.archive.feed else ""
            return reporting.status_of_turn(turn, self._dry_run, problem)
        state = self.archive.states[each.name]
        target = self._config.tightest_target(each.queues)
        return reporting.status_of_failure(state, error, target, self._interval_of(state))

    def _record(self, statuses: dict[str, Status], turns: dict[str, Turn], now: float) -> None:
        archive = self.archive
        tidy = archive.tidy_due(statuses, now)
        entries = []
        for name, status in statuses.items():
            row = archive.rows.get(name, Pool())
            entries.append(reporting.record(row.pk, archive.states[name], status, turns.get(name)))
            if entries[-1].noteworthy:
                level = logging.WARNING if status.error else logging.INFO
                logger.log(level, "%s: %s", name, status.reason)
        if statuses:
            waiting = {task for turn in turns.values() for task in turn.seen.estimates}
            archive.save(entries, waiting, tidy, now)

        def announce() -> None:
            for name, status in statuses.items():
                decided.send_robust(Controller, pool=name, status=status.as_json())

        if decided.has_listeners(Controller):
            with suppress(TimeoutError):
                self._receivers.call(announce, self._patience if self._once else 0)

    def _interval_of(self, state: PoolState) -> float:
        return self._interval or state.interval
