"""Ticks over time: their memory, which process leads each pool, and their records."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence

from .durations.cache import AppSignalCache
from .observing.membership import PoolMembers
from .recording import records
from .recording.incidents import Incident
from .recording.notices import Notifier
from .recording.records import Record
from .recording.status import Status, read_status
from .recording.store import Batch, FallibleStore, Lease, TaskUpdate
from .state import DEFAULT_INTERVAL, PoolState, load_state
from .text import describe
from .tick import LONGEST_LEASE, Tick

logger = logging.getLogger("celery_qrot")

SHORTEST_LEASE = 10.0


class Controller:
    """While the store fails, it scales from memory."""

    def __init__(
        self,
        tick: Tick,
        store: FallibleStore,
        notifier: Notifier,
        *,
        only: str | None = None,
        looking: bool = False,
        once: bool = False,
        on_decided: Callable[[Mapping[str, Status]], None] = lambda statuses: None,
    ) -> None:
        """With `looking` it also plans pools that another process leads, and holds no lease.
        With `once` it waits for AppSignal, having no later tick."""
        self.store = store
        self.followed: list[str] = []  # Pools that another process decided for at the last tick.
        self._tick, self._notifier, self._on_decided = tick, notifier, on_decided
        self._only, self._looking, self._once = only, looking, once
        self._states: dict[str, PoolState] = {}
        self._stored_at: dict[str, float] | None = None  # Of the rows that we read or wrote.
        self._leases: Mapping[str, Lease] = {}
        self._unsaved_incidents: list[Incident] = []
        settings = tick.config.appsignal
        self._appsignal = AppSignalCache(settings, tick.cluster.app.tasks) if settings else None

    def tick(self) -> dict[str, Status]:
        self._load()
        snapshot = self._tick.observe(self._states)
        pools = [pool for pool in snapshot.pools if self._only in (None, pool.name)]
        led = self._lead(pools, {pool.name for pool in snapshot.pools})
        self.followed = [pool.name for pool in pools if pool.name not in led]
        planned = [pool.name for pool in pools if self._looking or pool.name in led]
        controls = {name: self._leases.get(name, Lease()).controls for name in planned}
        outcomes = self._tick.scale(snapshot, self._states, controls)

        notice = self._appsignal.cached.problem if self._appsignal else ""
        written = [records.record(snapshot, each, self._tick.dry_run, notice) for each in outcomes]
        self._states = {
            p.name: self._states[p.name] for p in snapshot.pools if p.name in self._states
        }
        self._states |= {record.name: record.state for record in written}
        waiting = {
            task for each in outcomes if each.planned for task in each.planned.seen.estimates
        }
        self._record([record for record in written if record.name in led], waiting, snapshot.now)
        if self._looking:
            self.store.release(self._tick.owner)  # A look must never keep beat from scaling.
        followed = (name for name in self.followed if name in self._leases)
        statuses = {name: read_status(self._leases[name].status, snapshot.now) for name in followed}
        return statuses | {record.name: record.status for record in written}

    def close(self) -> None:
        self._tick.cluster.close()
        self.store.release(self._tick.owner)
        self._notifier.finish()

    def _load(self) -> None:
        """Take over whatever another process has learned since our last tick."""
        estimates = self._tick.estimates
        if stored := self.store.load(self._stored_at):
            self._stored_at = {**(self._stored_at or {}), **stored.ticked_at}
            for name, text in stored.states.items():
                self._adopt(name, text)
            if stored.estimates is not None:
                unsaved = {t: e for t, e in estimates.recorded.items() if t in estimates.unsaved}
                estimates.recorded = {**stored.estimates, **unsaved}
            if self._appsignal and stored.appsignal:
                self._appsignal.adopt(stored.appsignal)
        if self._appsignal:
            self._appsignal.refresh(time.time(), wait_for=2.0 if self._once else 0.0)
            estimates.appsignal = self._appsignal.cached.means

    def _adopt(self, name: str, text: str) -> None:
        try:
            self._states[name] = load_state(text)
        except ValueError as error:
            logger.warning(
                "%s: starting afresh; its state is unreadable (%s).", name, describe(error)
            )

    def _lead(self, pools: Sequence[PoolMembers], in_use: set[str]) -> set[str]:
        owner, intervals = self._tick.owner, (state.interval for state in self._states.values())
        interval = self._tick.interval or max(intervals, default=DEFAULT_INTERVAL)
        seconds = min(LONGEST_LEASE, max(SHORTEST_LEASE, 3 * interval))
        if (leases := self.store.claim(pools, in_use, owner, seconds)) is not None:
            self._leases = leases
            for name in leases.keys() - self._states.keys():
                self._adopt(name, leases[name].state)
            return {name for name, lease in leases.items() if lease.owner == owner}

        # Without the database, the workers know who has been steering them.
        def is_ours(pool: PoolMembers) -> bool:
            if pool.settings.scaler and pool.name in self._leases:
                return self._leases[pool.name].owner == owner
            owners = (worker.steered_by for worker in pool.workers if worker.steered_by)
            return min(owners, default=owner) == owner

        return {pool.name for pool in pools if is_ours(pool)}

    def _record(self, written: Sequence[Record], waiting: set[str], now: float) -> None:
        if not written:
            return
        for record in (each for each in written if each.noteworthy):
            level = logging.WARNING if record.status.error else logging.INFO
            logger.log(level, "%s: %s", record.name, record.status.reason)
        incidents = [record.incident for record in written if record.incident]
        self._notifier.notify(incidents)
        self._unsaved_incidents = [*self._unsaved_incidents[-1000:], *incidents]
        estimates, cache = self._tick.estimates, self._appsignal
        changed = {*estimates.unsaved, *(waiting - estimates.recorded.keys())} - {""}
        tasks = {
            task: TaskUpdate(
                estimates.recorded.get(task),
                estimates.estimate(task),
                estimates.unsaved.get(task, 0),
            )
            for task in changed
        }
        fetched = cache.cached.model_dump_json() if cache and cache.unsaved else None
        if self.store.save(Batch(now, written, tasks, self._unsaved_incidents, fetched)):
            self._stored_at = {**(self._stored_at or {}), **{r.name: r.status.at for r in written}}
            self._unsaved_incidents = []
            estimates.unsaved.clear()
            if cache:
                cache.unsaved = False
        self._on_decided({record.name: record.status for record in written})
