"""Forking long after start-up as safely as Celery forks its first children."""

import gc
import logging
import os
import resource
import statistics
import time
import traceback
from collections import deque
from contextlib import suppress
from threading import RLock
from typing import Any

import psutil
from billiard.pool import EX_OK, EX_RECYCLE, RUN

from ..text import describe
from . import child

logger = logging.getLogger(__name__)

RETRY_AFTER = 1.0
FILES_NEEDED = 16  # For one child's pipes, and for the worker to reconnect.
START_TIMEOUT = 60.0


class Forker:
    """Takes over all of a billiard pool's forking, its replacing of dead children included."""

    def __init__(self, pool: Any) -> None:
        self.lock = RLock()  # Without the event loop, a thread of billiard's maintains the pool.
        self.failure = ""
        self._pool = pool
        self._process = psutil.Process()
        self._first_rss = self._process.memory_info().rss
        self._memory_limit = pool._max_memory_per_child
        self._startups: deque[float] = deque(maxlen=5)
        self._fork_seconds = self._retry_at = 0.0
        self._pids = {each.pid for each in pool._pool}
        self._forking = False
        maintain = pool._maintain_pool

        def maintain_locked() -> None:
            with self.lock:
                maintain()

        pool._maintain_pool, pool._repopulate_pool = maintain_locked, self._repopulate
        pool._result_handler.state_handlers[child.STARTED] = self._on_started
        self._allow_for_startup(0.0)
        os.register_at_fork(after_in_child=self._in_child)

    @property
    def startup(self) -> float:
        return self._fork_seconds + statistics.median_low(self._startups or [0.0])

    def _on_started(self, pid: int, seconds: float) -> None:
        self._startups.append(seconds)
        self._allow_for_startup(seconds)

    def _allow_for_startup(self, seconds: float) -> None:
        """Celery kills a child that takes 4 s to start, unless it is one of the first."""
        allowed = getattr(self._pool, "_proc_alive_timeout", 0)
        self._pool._proc_alive_timeout = max(allowed, START_TIMEOUT, 3 * seconds)

    def _in_child(self) -> None:
        if self._forking:
            self._forking = False
            child.take_over_metrics()

    def _repopulate(self, exit_codes: list[int]) -> None:
        pool = self._pool
        for pid in self._pids - {each.pid for each in pool._pool}:
            self._pids.remove(pid)
            child.note_ended(pid)
        for code in exit_codes[: max(0, pool._processes - len(pool._pool))]:
            if code not in (EX_OK, EX_RECYCLE):
                pool.restart_state.step()  # billiard's guard against children that keep dying.
        while pool._state == RUN and len(pool._pool) < pool._processes:
            if time.monotonic() < self._retry_at:
                return
            try:
                self._fork()
                self.failure = ""
            except (OSError, MemoryError) as error:
                self._undo(error)
                if not self.failure:
                    logger.warning("Cannot start another process (%s).", describe(error))
                self.failure, self._retry_at = describe(error), time.monotonic() + RETRY_AFTER

    def _fork(self) -> None:
        pool, began = self._pool, time.monotonic()
        # Running out of files halfway would leave a live child that nothing listens to.
        if (
            0
            < resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            < self._process.num_fds() + FILES_NEEDED
        ):
            raise OSError("too many open files")
        if hasattr(pool, "_queues") and None not in pool._queues.values():
            pool._queues[pool.create_process_queues()] = None
        if self._memory_limit:  # What a child inherits from a grown main process is not its own.
            grown = max(0, self._process.memory_info().rss - self._first_rss)
            pool._max_memory_per_child = self._memory_limit + grown // 1024
        _flush_logs()
        # Celery collects garbage before each fork, which is most of its cost. Freezing skips it.
        ours_to_freeze, self._forking = not gc.get_freeze_count(), True
        if ours_to_freeze:
            gc.freeze()
        try:
            self._pids.add(pool._create_worker_process(pool._avail_index()).pid)
        finally:
            self._forking = False
            if ours_to_freeze:
                gc.unfreeze()
        del child.predecessors[-1:]
        self._fork_seconds = (self._fork_seconds + time.monotonic() - began) / 2

    def _undo(self, error: BaseException) -> None:
        """billiard lists a child before it forks, and leaks a pipe if the fork fails."""
        pool = self._pool
        for unstarted in [each for each in pool._pool if each._popen is None]:
            pool._pool.remove(unstarted)
            if hasattr(pool, "_queues"):
                pool._process_cleanup_queues(unstarted)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_name == "_launch":
                for name in {"parent_r", "child_w"}.intersection(frame.f_locals):
                    os.close(frame.f_locals[name])


def _flush_logs() -> None:
    """Or the child would write the main process's buffered rows a second time."""
    for reference in logging._handlerList:  # type: ignore[attr-defined]
        if getattr(handler := reference(), "buffer", None):
            with suppress(Exception):
                handler.flush()
