"""Celery's autoscaler with safe resizing, which follows a tick's grant for a limited time."""

import logging
import math
import time
from threading import RLock
from typing import Any

from celery.worker import state
from celery.worker.autoscale import Autoscaler

from ..planning.sizing import Grant
from ..text import describe
from .intake import Intake
from .pools import Resizer, SharedPipeResizer
from .steering import Steering
from .timing import TaskTimer

logger = logging.getLogger(__name__)


class SteerableAutoscaler(Autoscaler):
    """Without a grant, it follows Celery's own rule within the worker's own range."""

    min_concurrency: int
    max_concurrency: int
    resizer: Resizer
    steering: Steering
    # Set on the subclass that `install` makes.
    resizer_class: type[Resizer]
    intake: Intake
    timer: TaskTimer
    own_range: tuple[int, int]
    plain: bool  # Started with `-c`, not `--autoscale`.
    grant: Grant | None  # Under a budget, a worker starts small.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.mutex = RLock()
        self.size: int = self.min_concurrency
        self.max_concurrency, self.min_concurrency = self.own_range
        self.floor = 1 if self.plain else max(1, self.min_concurrency)
        self.steered_by = self.broken = ""
        self.attached = False
        self._steered_until = math.inf
        self._peak = 0  # The most tasks in hand since the last reconcile.

    def attach(self) -> None:
        """Call once the pool has started."""
        try:
            self.resizer = self.resizer_class(self.worker)
            self.steering = Steering(self.worker, self.resizer, self.intake, self.timer)
            self.attached = True
        except (AttributeError, TypeError, KeyError) as error:
            self._give_up(error)

    def steer(self, grant: Grant, seconds: float, owner: str) -> None:
        with self.mutex:
            now, low, high = time.monotonic(), self.floor, self.max_concurrency
            if not self.grant:
                self.steering.sizer.note(now, self.size)  # The present slots linger too.
            floor, allowance, limit = (max(low, min(high, slots)) for slots in grant[:3])
            self.grant = Grant(min(floor, allowance), allowance, max(limit, allowance), *grant[3:])
            self.steered_by, self._steered_until = owner, now + seconds
            self.reconcile()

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

    def reconcile(self) -> None:
        with self.mutex:
            if self.broken or not self.attached or not self.pool.active:
                return
            if self.grant and time.monotonic() > self._steered_until:
                self._on_silence(self.grant)
            try:
                self._move()
            except (AttributeError, TypeError) as error:
                self._give_up(error)
            except OSError as error:  # A child died under us: the next round tries again.
                logger.debug("Could not resize the pool: %r", error)

    def maybe_scale(self, req: Any = None) -> None:
        """Celery calls this for each task that it reserves."""
        if self.grant:
            in_hand = len(state.reserved_requests.data)
            if in_hand > self._peak:
                self._peak = in_hand
            if self.size < in_hand and (self.size < self.steering.most or (req and req.expires)):
                self.reconcile()
        elif self.min_concurrency < self.max_concurrency:
            with self.mutex:
                super().maybe_scale(req)

    def body(self) -> None:
        """Celery's thread ends early in a shutdown, which would kill children that it forked.
        So `Agent` does its work."""
        if self.broken:
            super().body()
        else:
            time.sleep(0.1)

    def info(self) -> dict[str, int]:
        granted = {"max": self.grant.allowance, "min": self.grant.floor} if self.grant else {}
        return {**super().info(), **granted}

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

    def _on_silence(self, grant: Grant) -> None:
        if grant.lasting:
            logger.warning("No celery-qrot tick has come; keeping to the last allowance.")
            self.grant, self._steered_until = grant._replace(others_have_room=False), math.inf
            self.steered_by = ""
        else:
            logger.warning("No celery-qrot tick has come; returning to the worker's own range.")
            self._release()

    def _release(self) -> None:
        self.grant, self.steered_by, self.intake.stuck = None, "", False
        self._last_scale_up = time.monotonic()  # Celery never shrinks a pool that it has not grown.
        self._resize(max(self.min_concurrency, min(self.max_concurrency, self.qty)))

    def _resize(self, size: int) -> None:
        self.size = size
        self.reconcile()

    def _move(self) -> None:
        now, steering = time.monotonic(), self.steering
        steering.measure(now)
        if self.grant:
            in_hand, self._peak = max(self._peak, self.resizer.in_hand()), 0
            self.size = steering.size(now, self.grant, in_hand)
            steering.regulate_intake(now, self.grant)
            most = intake = steering.most
        else:
            most, intake = self.size, self.max_concurrency
            shared = isinstance(self.resizer, SharedPipeResizer)
            self.intake.most_in_hand = intake if shared else math.inf
        self.intake.follow(intake, self.max_concurrency)
        self.pool.limit = self.size
        self.resizer.move_to(self.size, most)

    def _give_up(self, error: Exception) -> None:
        self.broken = f"this Celery's internals are not as expected ({describe(error)})"
        self.grant, self.steered_by = None, ""
        self.intake.most_in_hand, self.intake.stuck = math.inf, False
        logger.warning("celery-qrot leaves this worker as stock: %s.", self.broken)
