"""Counts the seconds that code runs for on a Prometheus counter, while it runs."""

import inspect
import os
import time
from collections.abc import Callable
from functools import wraps
from threading import Lock, Thread
from typing import Any, cast
from weakref import WeakSet

from prometheus_client import Counter

FLUSH_EVERY = 0.25


class Tracer:
    """All traces on one counter: it gains a second each second for each one that is open."""

    _owed: float
    _since: float

    def __init__(self, counter: Counter) -> None:
        counter.inc(0)  # Raises now, not at the end of a trace, if labels are missing.
        self._counter = counter
        self._reset()
        # prometheus-client has no hook before a scrape, and a counter does not know its registry.
        self._multiprocess = counter._value._multiprocess
        samples = counter._child_samples

        def flush_then_sample() -> Any:
            self.flush()
            return samples()

        counter._child_samples = flush_then_sample  # type: ignore[method-assign]

    def __enter__(self) -> None:
        if self._multiprocess and not _process.flushing:
            _process.start_flushing()
        with self._lock:
            now = time.monotonic()
            self._owed += self._open * (now - self._since)
            self._since = now
            self._open += 1

    def __exit__(self, *exception: object) -> None:
        self.flush(closing=1)

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator runs after it returns: use `with trace(...)` inside it.")
        return cast(
            F, wraps(function)(coroutine if inspect.iscoroutinefunction(function) else plain)
        )

    def flush(self, closing: int = 0) -> None:
        with self._lock:
            if self._open:
                now = time.monotonic()
                self._counter.inc(self._owed + self._open * (now - self._since))
                self._owed, self._since = 0.0, now
                self._open -= closing

    def _reset(self) -> None:
        self._lock = Lock()
        self._open = 0
        self._owed = self._since = 0.0


class _Process:
    """In multiprocess mode another process is scraped, so a thread writes open traces out."""

    def __init__(self) -> None:
        self.tracers: WeakSet[Tracer] = WeakSet()
        self.after_fork()

    def after_fork(self) -> None:
        self.lock = Lock()
        self.flushing = False
        for tracer in self.tracers:
            tracer._reset()  # The parent counts the traces that were open.

    def start_flushing(self) -> None:
        with self.lock:
            if not self.flushing:
                Thread(target=self._flush_forever, name="qrot-tracer", daemon=True).start()
                self.flushing = True

    def _flush_forever(self) -> None:
        while True:
            time.sleep(FLUSH_EVERY)
            with self.lock:
                tracers = list(self.tracers)
            for tracer in tracers:
                tracer.flush()


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.after_fork)


def trace(counter: Counter) -> Tracer:
    """A context manager and decorator that adds the time spent inside it to `counter`.

    Every scrape includes the time so far, so long work never reads as none and then as a spike.
    """
    state = vars(counter)
    if "_qrot_tracer" not in state:
        with _process.lock:
            if "_qrot_tracer" not in state:
                state["_qrot_tracer"] = Tracer(counter)
                _process.tracers.add(state["_qrot_tracer"])
    return state["_qrot_tracer"]
