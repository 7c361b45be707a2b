"""Resizing each kind of pool without ending a task. Celery has no public way that is safe."""

import gc
import sys
from typing import Any

FORKS_AT_A_TIME = 8  # Forking blocks the worker's event loop.


class Farewell:
    """A child that unpickles this exits cleanly. It reads only between tasks; a signal would
    not wait."""

    def __reduce__(self) -> tuple[Any, ...]:
        return sys.exit, (0,)


class Resizer:
    """Moves a pool toward an absolute size. Safe to call again at any time."""

    PRIVATE_PARTS: tuple[str, ...] = ()

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self.pool = worker.pool._pool
        for name in self.PRIVATE_PARTS:
            getattr(self.pool, name)

    def ready(self) -> int:
        """Slots that can run a task now, or are running their last one."""
        raise NotImplementedError

    def move_to(self, size: int) -> None:
        raise NotImplementedError


class PreforkResizer(Resizer):
    """Prefork on the event loop, where each child has its own pipe.

    Celery's shrink ends any child that has not acknowledged a job, though it may have been sent
    one. Here a child first stops being fed, and leaves once no job names it.
    """

    PRIVATE_PARTS = (
        "_pool",
        "_processes",
        "_cache",
        "_all_inqueues",
        "_busy_workers",
        "_fileno_to_inq",
        "outbound_buffer",
    )

    def __init__(self, worker: Any) -> None:
        super().__init__(worker)
        self._retiring: set[Any] = set()
        self._dismissed: set[Any] = set()

    def ready(self) -> int:
        return len(set(self.pool._fileno_to_inq.values()) - self._dismissed)

    def move_to(self, size: int) -> None:
        pool = self.pool
        if self._retiring or self._dismissed or not len(pool._pool) == pool._processes == size:
            self._retire_surplus(size)
            self._fork_missing(size)
        self._admit(size)

    def _retire_surplus(self, size: int) -> None:
        pool = self.pool
        self._dismissed.intersection_update(pool._pool)
        # Celery may close a dead child's pipe, and reuse its number, before it drops the child.
        reachable = set(pool._fileno_to_inq.values()).intersection(pool._pool)
        self._retiring &= reachable
        # A job put back by a dead child names whichever new child got that child's pipe.
        unsent = set(pool.outbound_buffer)
        busy_since = {
            child: job._time_accepted or float("inf")
            for job in set(pool._cache.values()) - unsent
            for child in (job._write_to, job._scheduled_for)
            if child
        }
        # Idle children go first, then the latest to have started: old jobs tend to last.
        candidates = sorted(
            reachable - self._dismissed,
            key=lambda c: (c in busy_since, c not in self._retiring, -busy_since.get(c, 0)),
        )
        surplus = max(0, len(pool._pool) - len(self._dismissed) - size)
        retiring = set(candidates[:surplus])
        for child in self._retiring - retiring:
            pool._all_inqueues.add(child.inqW_fd)
            if child in busy_since:
                pool._busy_workers.add(child.inqW_fd)
        for child in retiring:
            pool._all_inqueues.discard(child.inqW_fd)
            pool._busy_workers.discard(child.inqW_fd)
            if child not in busy_since:
                child.inq._writer.send(Farewell())
                self._dismissed.add(child)
        self._retiring = retiring - self._dismissed

    def _fork_missing(self, size: int) -> None:
        pool = self.pool
        pool._processes = min(size, len(pool._pool) + FORKS_AT_A_TIME)
        if pool._processes > len(pool._pool):
            pool.on_grow(0)
            # Celery collects garbage before each fork, which is most of its cost. Once will do.
            gc.collect()
            already_frozen = gc.get_freeze_count()
            gc.freeze()
            try:
                pool.maintain_pool()
            finally:
                if not already_frozen:
                    gc.unfreeze()
        elif self._dismissed:
            pool.maintain_pool()  # Celery can miss an exit for seconds, and that delays regrowing.

    def _admit(self, size: int) -> None:
        """Let as many jobs into the pool as it has slots. Celery's own count drifts."""
        gate = self.worker.semaphore
        gate.initial_value = size + len(self._retiring)
        while gate._waiting and len(self.pool._cache) < gate.initial_value:
            gate.release()
        gate.value = max(0, gate.initial_value - len(self.pool._cache))


class SharedPipeResizer(Resizer):
    """Prefork without the event loop: children share one pipe, and the next idle one leaves."""

    PRIVATE_PARTS = ("_pool", "_processes", "_taskqueue")

    def __init__(self, worker: Any) -> None:
        super().__init__(worker)
        # A full pool would block the consumer, and with it remote control. See `prefetch`.
        worker.pool.putlocks = False

    def ready(self) -> int:
        return len(self.pool._pool)

    def move_to(self, size: int) -> None:
        surplus = self.pool._processes - size
        self.pool._processes = size  # The pool's supervisor thread forks up to this.
        if surplus > 0:
            self.pool._taskqueue.put(([Farewell()] * surplus, None))


class GeventResizer(Resizer):
    PRIVATE_PARTS = ("_semaphore", "size")

    def ready(self) -> int:
        return max(self.pool.size, len(self.pool))

    def move_to(self, size: int) -> None:
        change, self.pool.size = size - self.pool.size, size
        self.pool._semaphore.counter += min(change, 0)
        for _ in range(change):
            self.pool._semaphore.release()  # Unlike raising the counter, this wakes the consumer.


def resizer_class(pool_type: str, on_event_loop: bool) -> type[Resizer] | None:
    prefork = PreforkResizer if on_event_loop else SharedPipeResizer
    return {"prefork": prefork, "gevent": GeventResizer}.get(pool_type)
