"""Celery's autoscaler with safe resizing, and a size that a tick can set for a limited time."""

import logging
import time
from threading import RLock
from typing import Any

from celery.worker.autoscale import Autoscaler

from ..text import describe
from .pools import Resizer, SharedPipeResizer
from .prefetch import Prefetch

logger = logging.getLogger(__name__)

RECONCILE_EVERY = 0.1


class SteerableAutoscaler(Autoscaler):
    """Left alone, it follows Celery's own rule within the worker's own range."""

    min_concurrency: int
    max_concurrency: int
    resizer_class: type[Resizer]
    plain: bool  # Started with `-c`, not `--autoscale`.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.mutex = RLock()
        self.size: int = self.min_concurrency
        self.floor = 1 if self.plain else max(1, self.min_concurrency)
        self.steered_by = self.broken = ""
        self.startup = 0.0
        self.resizer: Resizer | None = None
        self._prefetch = Prefetch(self.worker, self.resizer_class is SharedPipeResizer)
        self._steered_until = 0.0
        self._growing_since: float | None = None

    def steer(self, size: int, seconds: float, owner: str) -> None:
        with self.mutex:
            if not self.broken:
                self.steered_by, self._steered_until = owner, time.monotonic() + seconds
                self._resize(max(self.floor, min(self.max_concurrency, size)), recount=True)

    def update(self, max: int | None = None, min: int | None = None) -> tuple[int, int]:
        """A hand-sent `autoscale` gives the worker a new range of its own."""
        with self.mutex:
            if self.broken:
                return super().update(max, min)
            high = self.max_concurrency if max is None else max
            low = self.min_concurrency if min is None else min
            self.max_concurrency, self.min_concurrency = high, (high if low > high else low)
            self.floor = self.min_concurrency or 1
            self._release()
            return self.max_concurrency, self.min_concurrency

    def reconcile(self, recount: bool = False) -> None:
        with self.mutex:
            if self.broken or not self.pool.active:
                return
            if self.steered_by and time.monotonic() > self._steered_until:
                logger.warning("No celery-qrot tick has come; returning to the worker's own range.")
                self._release()
            try:
                self._move(recount)
            except (AttributeError, TypeError) as error:
                self._give_up(error)
            except OSError as error:  # Out of memory or files: the next round tries again.
                logger.debug("Could not resize the pool: %r", error)

    def body(self) -> None:
        self.maybe_scale()
        self.reconcile()
        time.sleep(RECONCILE_EVERY)

    def maybe_scale(self, req: Any = None) -> None:
        if not self.steered_by and self.min_concurrency < self.max_concurrency:
            with self.mutex:
                super().maybe_scale(req)

    def info(self) -> dict[str, int]:
        return {
            **super().info(),
            **({"max": self.size, "min": self.size} if self.steered_by else {}),
        }

    @property
    def processes(self) -> int:
        return self.pool.num_processes if self.broken else self.size

    def _grow(self, n: int) -> None:
        if self.broken:
            super()._grow(n)
        else:
            self._resize(self.size + n)

    def _shrink(self, n: int) -> None:
        if self.broken:
            super()._shrink(n)
        else:
            self._resize(self.size - n)

    def _release(self) -> None:
        self.steered_by = ""
        self._last_scale_up = time.monotonic()  # Celery never shrinks a pool that it has not grown.
        self._resize(max(self.min_concurrency, min(self.max_concurrency, self.qty)), recount=True)

    def _resize(self, size: int, recount: bool = False) -> None:
        if size > self.size:
            self._growing_since = time.monotonic()
        self.size = size
        self.reconcile(recount)

    def _move(self, recount: bool) -> None:
        self.resizer = self.resizer or self.resizer_class(self.worker)
        intake = self.size if self.steered_by else self.max_concurrency
        self._prefetch.follow(intake, self.max_concurrency, recount)
        self.resizer.move_to(self.size)
        self.pool.limit = self.size
        if self._growing_since and self.resizer.ready() >= self.size:
            took, self._growing_since = time.monotonic() - self._growing_since, None
            self.startup = (self.startup + took) / 2 if self.startup else took

    def _give_up(self, error: Exception) -> None:
        self.broken = f"this Celery's internals are not as expected ({describe(error)})"
        self.steered_by = ""
        logger.warning("celery-qrot leaves this worker as stock: %s.", self.broken)
