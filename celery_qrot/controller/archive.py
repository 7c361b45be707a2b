"""The controller's memory, backed by a database that may fail at any moment."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

from ..background import Background
from ..conf import Config
from ..durations.book import Book
from ..durations.feed import Cached, Feed
from ..history import leases, records, retention, tasks
from ..models import CachedValue, Pool
from ..planning.durations import Estimate
from ..text import describe
from .grouping import REMEMBERED_FOR
from .state import PoolState

logger = logging.getLogger(__name__)

T = TypeVar("T")

TIDY_EVERY = 300


class Archive:
    def __init__(self, config: Config, owner: str, patience: float) -> None:
        self.states: dict[str, PoolState] = {}
        self.rows: dict[str, Pool] = {}
        self.book = Book(config)
        self.feed = Feed(config.appsignal) if config.appsignal else None
        self.error = ""
        self._config, self._owner, self._patience = config, owner, patience
        self._background = Background("database")
        self._loaded = False

    def load(self) -> None:
        """Take over whatever another process has learned since our last tick."""
        ours = {name: state.at for name, state in self.states.items()}
        loaded, configured = self._loaded, list(self._config.pools)

        def read() -> tuple[list[Pool], dict[str, Estimate] | None, str | None]:
            recent = Pool.objects.filter(ticked_at__gt=time.time() - REMEMBERED_FOR)
            rows = Pool.objects.filter(name__in=configured) if configured else recent
            newer = [row for row in rows if row.ticked_at > ours.get(row.name, 0)]
            if loaded and not newer:
                return [], None, None
            cached = CachedValue.objects.filter(key="appsignal").values_list("value", flat=True)
            return newer, tasks.load(), cached.first()

        newer, recorded, cached = self._try(read) or ([], None, None)
        for row in newer:
            self.states[row.name] = PoolState.model_validate_json(row.memory)
        if recorded is not None:
            unsaved = {t: e for t, e in self.book.recorded.items() if t in self.book.unsaved}
            self.book.recorded, self._loaded = {**recorded, **unsaved}, True
        if self.feed and cached:
            self.feed.adopt(Cached.model_validate_json(cached))

    def claim(self, names: Collection[str], seconds: float) -> bool:
        """Whether the database answered. If not, `rows` stay as last seen."""
        rows = None if self.error else self._try(lambda: leases.claim(names, self._owner, seconds))
        if rows is not None:
            self.rows = {row.name: row for row in rows}
        return rows is not None

    def tidy_due(self, names: Collection[str], now: float) -> list[int]:
        due = [
            n for n in names if n in self.rows and abs(now - self.states[n].tidied_at) > TIDY_EVERY
        ]
        for name in due[:5]:  # A few at a time.
            self.states[name].tidied_at = now
        return [self.rows[name].pk for name in due[:5]]

    def save(
        self,
        entries: Sequence[records.Record],
        waiting: Collection[str],
        tidy: Sequence[int],
        now: float,
    ) -> None:
        book, feed, days = self.book, self.feed, self._config.history_days
        updates = {
            task: tasks.TaskUpdate(
                book.recorded.get(task, Estimate()),
                book.estimate(task),
                book.unsaved.get(task, 0.0),
            )
            for task in {*book.unsaved, *(task for task in waiting if task not in book.recorded)}
            - {""}
        }
        cached = feed.cached.model_dump_json() if feed and feed.unsaved else None

        def write() -> bool:
            records.save(entries)
            tasks.save(updates, now)
            if cached:
                CachedValue(key="appsignal", value=cached).save()
            for pool_id in tidy:
                retention.tidy_pool(pool_id, now, days)
            if tidy:
                retention.tidy_rest(now, days)
            return True

        if not self.error and self._try(write):
            book.unsaved.clear()
            if feed:
                feed.unsaved = False

    def hand_over(self) -> None:
        if not self.error:
            with suppress(Exception):  # The lease runs out by itself.
                leases.release(self._owner)  # On this thread: at exit, Python starts no others.

    def _try(self, call: Callable[[], T]) -> T | None:
        try:
            result = self._background.call(call, self._patience)
        except Exception as error:
            if not self.error:
                logger.warning(
                    "Scaling from memory, unrecorded: the database failed (%s).", describe(error)
                )
            self.error = describe(error)
            return None
        self.error = ""
        return result
