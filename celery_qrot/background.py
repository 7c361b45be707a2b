"""Calls that may hang, kept from holding up their caller."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any

# Run as each thread ends. Django adds one, because it opens connections for each thread.
tidy_ups: set[Callable[[], object]] = set()


class Background:
    """Runs one call at a time on a daemon thread, so a hung call costs one thread at most."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._last: Future[Any] | None = None

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def start[T](self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        if self.busy:
            future.set_exception(TimeoutError("an earlier call has not returned"))
        else:
            self._last = future
            Thread(
                target=_run_and_tidy, args=(call, future), name=f"qrot-{self._name}", daemon=True
            ).start()
        return future

    def call[T](self, call: Callable[[], T], seconds: float) -> T:
        return result_by(self.start(call), time.monotonic() + seconds)


class Inline(Background):
    """The same calls on the caller's thread, for what cannot hang."""

    def start[T](self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        _run(call, future)
        return future


def result_by[T](future: Future[T], deadline: float) -> T:
    if not future.done() and not wait([future], max(0.0, deadline - time.monotonic())).done:
        raise TimeoutError("no answer in time")
    return future.result()


def _run[T](call: Callable[[], T], future: Future[T]) -> None:
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)


def _run_and_tidy[T](call: Callable[[], T], future: Future[T]) -> None:
    _run(call, future)
    for tidy_up in tidy_ups:
        tidy_up()
