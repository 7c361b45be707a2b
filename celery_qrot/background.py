"""Calls that may hang, kept from holding up their caller."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any, TypeVar

from django.db import connections

T = TypeVar("T")


class Background:
    """Runs one call at a time on a daemon thread, so a hung call costs one thread at most."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._last: Future[Any] | None = None

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def start(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        if self.busy:
            future.set_exception(TimeoutError("an earlier call has not returned"))
        else:
            self._last = future
            Thread(target=_run, args=(call, future), name=f"qrot-{self._name}", daemon=True).start()
        return future

    def call(self, call: Callable[[], T], seconds: float) -> T:
        return result_by(self.start(call), time.monotonic() + seconds)


def result_by(future: Future[T], deadline: float) -> T:
    if not wait([future], max(0.0, deadline - time.monotonic())).done:
        raise TimeoutError("no answer in time")
    return future.result()


def _run(call: Callable[[], T], future: Future[T]) -> None:
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
    finally:
        connections.close_all()  # Django opens them for each thread.
