"""Resizing each kind of pool without ending a task. Celery has no public way that is safe."""

import os
import signal
import time
from contextlib import suppress
from typing import Any

from celery.concurrency.asynpool import WORKER_UP
from celery.worker import state

from . import child
from .forking import Forker

FORKS_AT_A_TIME = 8  # Forking blocks the worker's event loop.
ASK_AGAIN_AFTER = 2.0  # A child that still had work of its own.
REPLACED_AFTER = 2.0  # A leaving child keeps its slot this long.
KILLED_AFTER = 60.0  # A leaving child whose shutdown handler hangs.


class Resizer:
    """Moves a pool toward an absolute size. Safe to call again at any time."""

    PRIVATE_PARTS: tuple[str, ...] = ()
    forker: Forker | None = None

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self.pool = worker.pool._pool
        for name in self.PRIVATE_PARTS:
            getattr(self.pool, name)

    def live(self) -> int:
        """Slots that exist. A child that is leaving still has its memory and connections."""
        raise NotImplementedError

    def pids(self) -> list[int]:
        """The processes that run tasks."""
        raise NotImplementedError

    def in_hand(self) -> int:
        """Tasks that are running, or could be."""
        return len(state.reserved_requests)

    def move_to(self, size: int, most: int) -> None:
        """Have `size` slots. The worker may have up to `most` at short notice."""
        raise NotImplementedError


class ProcessResizer(Resizer):
    """A child is asked to leave, and answers whether it will."""

    forker: Forker

    def __init__(self, worker: Any) -> None:
        super().__init__(worker)
        self.forker = Forker(self.pool)
        self._leaving: dict[int, float] = {}  # By process id, since when.
        handlers = self.pool._result_handler.state_handlers
        handlers[child.STAYING], handlers[child.LEAVING] = self._on_staying, self._on_leaving

    def live(self) -> int:
        return len(self.pool._pool)

    def pids(self) -> list[int]:
        return [each.pid for each in self.pool._pool if each.pid and each.pid not in self._leaving]

    def in_hand(self) -> int:
        return max(super().in_hand(), len(self.pool._cache))  # celery-batches reserves nothing.

    def _on_staying(self, pid: int) -> None:
        raise NotImplementedError

    def _on_leaving(self, pid: int) -> None:
        self._leaving.setdefault(pid, time.monotonic())

    def _fork_missing(self, size: int, most: int) -> None:
        pool, now = self.pool, time.monotonic()
        if self._leaving:
            pool.maintain_pool()  # Celery can miss an exit for seconds.
            for pid in self._leaving.keys() - {each.pid for each in pool._pool}:
                del self._leaving[pid]
        leaving = [*self._leaving.items()]
        for pid in (pid for pid, since in leaving if now - since > KILLED_AFTER):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        stuck = sum(now - since > REPLACED_AFTER for _, since in leaving)
        wanted = min(size + len(leaving), most + stuck, len(pool._pool) + FORKS_AT_A_TIME)
        # A leaving child counts only while its replacement is forked, or it would get a second.
        pool._processes = wanted
        if wanted > len(pool._pool):
            pool.maintain_pool()
        pool._processes = min(size, wanted)


class PreforkResizer(ProcessResizer):
    """Prefork on the event loop, where each child has its own pipe.

    Celery's shrink ends any child that has not acknowledged a job, though it may have been sent
    one. Here a child first stops being fed, and is asked to leave once no job names it.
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
        self._asked_at: dict[int, float] = {}
        handlers, self._gate = self.pool._result_handler.state_handlers, worker.semaphore
        on_up, self._release, jobs = handlers[WORKER_UP], self._gate.release, self.pool._cache

        def admit_when_up(pid: int) -> None:
            on_up(pid)
            self._admit()

        def release_unless_shrunk() -> None:
            if len(jobs) <= self._gate.initial_value:  # The job that ended is still counted.
                self._release()

        def track_unless_ending(process: Any, hub: Any) -> None:
            """On reconnecting, Celery would crash on a child that has ended but is not reaped."""
            if getattr(process, "_sentinel_poll", 0) is not None:
                track(process, hub)

        handlers[WORKER_UP], self._gate.release = admit_when_up, release_unless_shrunk
        track, self.pool._track_child_process = self.pool._track_child_process, track_unless_ending

    def move_to(self, size: int, most: int) -> None:
        pool = self.pool
        if self._retiring or self._leaving or not len(pool._pool) == pool._processes == size:
            self._retire_surplus(size)
            self._fork_missing(size, most)
        self._admit()

    def _on_staying(self, pid: int) -> None:
        if self._leaving.pop(pid, None):
            self._retiring.update(each for each in self.pool._pool if each.pid == pid)

    def _retire_surplus(self, size: int) -> None:
        pool, now = self.pool, time.monotonic()
        # Celery may close a dead child's pipe, and reuse its number, before it drops the child.
        reachable = set(pool._fileno_to_inq.values()).intersection(pool._pool)
        self._retiring &= reachable
        self._asked_at = {p: at for p, at in self._asked_at.items() if now - at < ASK_AGAIN_AFTER}
        # A job put back by a dead child names whichever new child got that child's pipe.
        unsent = set(pool.outbound_buffer)
        busy_since = {
            each: job._time_accepted or float("inf")
            for job in set(pool._cache.values()) - unsent
            for each in (job._write_to, job._scheduled_for)
            if each
        }
        # Idle children go first, then those whose job is newest, since old jobs tend to last.
        # Of idle ones the youngest go, having the least loaded and cached.
        candidates = sorted(
            (each for each in reachable if each.pid not in self._leaving),
            key=lambda c: (
                c in busy_since,
                c.pid in self._asked_at,
                c not in self._retiring,
                -busy_since.get(c, c._identity[-1]),
            ),
        )
        retiring = set(candidates[: max(0, len(candidates) - size)])
        for each in self._retiring - retiring:
            pool._all_inqueues.add(each.inqW_fd)
            if each in busy_since:
                pool._busy_workers.add(each.inqW_fd)
        for each in retiring:
            pool._all_inqueues.discard(each.inqW_fd)
            pool._busy_workers.discard(each.inqW_fd)
            if each not in busy_since and each.pid not in self._asked_at:
                each.inq._writer.send(child.ExitMessage())
                self._asked_at[each.pid] = self._leaving[each.pid] = now
        self._retiring = {each for each in retiring if each.pid not in self._leaving}

    def _admit(self) -> None:
        """Let in only jobs that a child can take now. The others can still be given back."""
        gate, jobs = self._gate, self.pool._cache
        elsewhere = sum(
            bool(job._worker_lost) or job._write_to in self._retiring for job in jobs.values()
        )
        gate.initial_value = len(self.pool._all_inqueues) + elsewhere
        while gate._waiting and len(jobs) < gate.initial_value:
            self._release()
        gate.value = max(0, gate.initial_value - len(jobs))


class SharedPipeResizer(ProcessResizer):
    """Prefork without the event loop: children share one pipe, and the next idle one is asked."""

    PRIVATE_PARTS = ("_pool", "_processes", "_taskqueue")

    def __init__(self, worker: Any) -> None:
        super().__init__(worker)
        # A full pool would block the consumer, and with it remote control. See `Intake`.
        worker.pool.putlocks = False
        self._unanswered = 0
        self._ask_at = 0.0

    def move_to(self, size: int, most: int) -> None:
        with self.forker.lock:
            self._fork_missing(size, most)
            staying = len(self.pids())
            surplus = min(staying - size, staying - self.in_hand() + 1) - self._unanswered
            if surplus > 0 and time.monotonic() >= self._ask_at:
                self._unanswered += surplus
                self.pool._taskqueue.put(([child.ExitMessage()] * surplus, None))

    def _on_staying(self, pid: int) -> None:
        with self.forker.lock:
            self._unanswered -= 1
            self._ask_at = time.monotonic() + ASK_AGAIN_AFTER

    def _on_leaving(self, pid: int) -> None:
        with self.forker.lock:
            self._unanswered -= 1
            super()._on_leaving(pid)


class GeventResizer(Resizer):
    """A greenlet exists only while its task runs, so only the pool's limit moves."""

    PRIVATE_PARTS = ("_semaphore", "size")

    def live(self) -> int:
        return max(self.worker.pool.limit, len(self.pool))

    def pids(self) -> list[int]:
        return [os.getpid()]

    def move_to(self, size: int, most: int) -> None:
        change, self.pool.size = most - self.pool.size, most
        self.pool._semaphore.counter += min(change, 0)
        for _ in range(change):
            self.pool._semaphore.release()  # Unlike raising the counter, this wakes the consumer.
        if len(state.active_requests) > len(self.pool):
            self._forget_dead()

    def _forget_dead(self) -> None:
        """Celery lists a task as active for good if an error escapes its greenlet."""
        alive = set(map(id, self.pool))
        for request in [r for r in state.active_requests if r.worker_pid not in alive]:
            state.task_ready(request)


def resizer_class(pool_type: str, on_event_loop: bool) -> type[Resizer] | None:
    prefork = PreforkResizer if on_event_loop else SharedPipeResizer
    return {"prefork": prefork, "gevent": GeventResizer}.get(pool_type)
