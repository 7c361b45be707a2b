"""All that a tick asks of storage, and a guard for storage that may fail at any moment."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from ..background import Background
from ..observing.membership import PoolMembers
from ..planning.durations import Estimate
from ..pool_plan import Controls
from ..text import describe
from .incidents import Incident
from .records import Record

logger = logging.getLogger(__name__)


class Stored(NamedTuple):
    """What is new to the asker."""

    ticked_at: Mapping[str, float] = {}
    states: Mapping[str, str] = {}
    estimates: Mapping[str, Estimate] | None = None
    appsignal: str | None = None


class Lease(NamedTuple):
    owner: str = ""
    controls: Controls = Controls()
    state: str = "{}"
    status: str = ""


class TaskUpdate(NamedTuple):
    recorded: Estimate | None
    in_use: Estimate
    worked: float


class Batch(NamedTuple):
    now: float
    records: Sequence[Record]
    tasks: Mapping[str, TaskUpdate]
    incidents: Sequence[Incident]
    appsignal: str | None


class Store(Protocol):
    def load(self, known: Mapping[str, float] | None) -> Stored:
        """`known` has the time of each pool's last tick that the asker has seen."""

    def claim(
        self, pools: Sequence[PoolMembers], in_use: Collection[str], owner: str, seconds: float
    ) -> Mapping[str, Lease]:
        """Take or renew whichever of these pools are free, and return them all."""

    def save(self, batch: Batch) -> None: ...

    def release(self, owner: str) -> None: ...


class FallibleStore:
    """Each call has a time limit. After a failure, the rest of that tick skips the store."""

    def __init__(self, store: Store, io_timeout: float, calls: Background) -> None:
        self.error, self._failed = "", False
        self._store, self._io_timeout, self._calls = store, io_timeout, calls

    def load(self, known: Mapping[str, float] | None) -> Stored | None:
        self._failed = False
        return self._try(lambda: self._store.load(known))

    def claim(
        self, pools: Sequence[PoolMembers], in_use: Collection[str], owner: str, seconds: float
    ) -> Mapping[str, Lease] | None:
        leases = self._try(lambda: self._store.claim(pools, in_use, owner, seconds))
        if leases is not None:
            self.error = ""
        return leases

    def save(self, batch: Batch) -> bool:
        self._try(lambda: self._store.save(batch))
        return not self._failed

    def release(self, owner: str) -> None:
        if not self.error:
            with suppress(Exception):  # The lease runs out by itself.
                self._store.release(owner)  # On this thread: at exit, Python starts no others.

    def _try[T](self, call: Callable[[], T]) -> T | None:
        if self._failed:
            return None
        try:
            return self._calls.call(call, self._io_timeout)
        except Exception as error:
            if not self.error:
                logger.warning(
                    "Scaling from memory, unrecorded: the database failed (%s).", describe(error)
                )
            self.error, self._failed = describe(error), True
            return None
