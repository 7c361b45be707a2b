"""Times tasks in the worker's main process, which outlives killed children. No I/O."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache, wraps
from threading import Lock
from typing import Any

from celery.exceptions import Retry, Terminated, TimeLimitExceeded, WorkerLostError
from celery.worker import state

from .. import stamp
from ..conf import Config
from ..metrics.worker import WorkerMetrics
from ..planning.backlog import CLOCK_TOLERANCE, OLDEST_STAMP
from ..planning.durations import bucket, histogram
from ..text import printable
from .queues import queue_finder
from .report import RunningTask, Tally

logger = logging.getLogger(__name__)

PAGE_SECONDS = 600
OUTCOMES = {
    Retry: "retry",
    Terminated: "revoked",
    TimeLimitExceeded: "timeout",
    WorkerLostError: "lost",
}
Key = tuple[str, str]  # task, queue


class Counts:
    def __init__(self) -> None:
        self.received = self.started = self.late = 0
        self.longest_wait = 0.0
        self.runs: dict[int, list[float]] = defaultdict(lambda: [0.0, 0])


class Ledger:
    """Each report closes a numbered page, so any number of askers count each task once."""

    def __init__(self, conf: Config) -> None:
        self.metrics: WorkerMetrics | None = None
        self.page = 0
        self._target_for = lru_cache(1024)(conf.target_for)
        self._queue_of: Callable[[Any], str] | None = None
        self._open: dict[Key, Counts] = defaultdict(Counts)
        self._closed: deque[tuple[int, float, dict[Key, Counts]]] = deque(maxlen=256)
        self._started_at: dict[Any, float] = {}
        self._queue_waits: dict[str, float] = {}
        self._queue_waits_at = 0.0
        self._lock = Lock()  # The threads pool calls back from each of its threads.

    def expect_waits(self, waits: dict[str, float], age: float) -> None:
        """How long each queue's oldest task had waited, `age` seconds ago."""
        self._queue_waits, self._queue_waits_at = waits, time.monotonic() - age

    def on_received(self, sender: Any, request: Any, **_: Any) -> None:
        if not hasattr(request, "qrot_task"):
            self._watch(type(request), request.type)
            self._queue_of = queue_finder(sender)
        assert self._queue_of
        now, clock = time.monotonic(), time.time()
        queue = self._queue_of(request)
        waited = clock - (stamp.read(request.message.headers or {}) or 0)
        if not 0 <= waited <= CLOCK_TOLERANCE:
            waited = self._believable(waited, queue, now)
        if request.eta:
            waited = min(waited, clock - request.eta.timestamp())
        request.qrot_key, request.qrot_ready_at = (request.qrot_task, queue), now - waited
        with self._lock:
            self._open[request.qrot_key].received += 1

    def running(self) -> list[RunningTask]:
        now = time.monotonic()
        started = self._started_at.copy().items()
        return [RunningTask._make((*request.qrot_key, now - at)) for request, at in started]

    def tallies(self, after: int) -> list[Tally]:
        for request in self._started_at.copy():
            if request not in state.active_requests and not getattr(request, "qrot_ended", 0):
                request.qrot_ended = True  # Its callback may be under way: wait one report.
            elif request not in state.active_requests:
                self._finish(request, "lost")
        now = time.monotonic()
        with self._lock:
            if self._open:
                self.page += 1
                self._closed.append((self.page, now, self._open))
                self._open = defaultdict(Counts)
        while self._closed and self._closed[0][1] < now - PAGE_SECONDS:
            self._closed.popleft()
        merged: dict[Key, list[Counts]] = defaultdict(list)
        for number, _, page in self._closed:
            for key, counts in page.items() if number > after else ():
                merged[key].append(counts)
        return [_tally(key, pages) for key, pages in merged.items()]

    def _believable(self, waited: float, queue: str, now: float) -> float:
        """A wait by the stamp, unless the stamp is missing or a bad clock's."""
        oldest = self._queue_waits.get(queue)
        possible = OLDEST_STAMP if oldest is None else oldest + now - self._queue_waits_at
        if -CLOCK_TOLERANCE <= waited <= possible + CLOCK_TOLERANCE:
            return max(0.0, waited)
        return oldest or 0.0

    def _start(self, request: Any, pid: Any, time_accepted: float) -> None:
        wait = max(0.0, time_accepted - request.qrot_ready_at)
        self._started_at[request] = time_accepted
        task, queue = key = request.qrot_key
        with self._lock:
            counts = self._open[key]
            counts.started += 1
            counts.late += wait > self._target_for(queue)
            if wait > counts.longest_wait:
                counts.longest_wait = wait
        if self.metrics:
            self.metrics.started(task, queue, wait)

    def _finish(self, request: Any, outcome: str) -> None:
        started_at = self._started_at.pop(request, None)
        if started_at is None:
            return
        seconds = max(0.0, time.monotonic() - started_at)
        with self._lock:
            totals = self._open[request.qrot_key].runs[bucket(seconds)]
            totals[0] += seconds
            totals[1] += 1
        if self.metrics:
            task, queue = request.qrot_key
            self.metrics.finished(task, queue, seconds, outcome)

    def _on_success(self, request: Any, result: Any, **_: Any) -> None:
        if not result[0]:  # Otherwise it failed, and Celery calls on_failure next.
            self._finish(request, "success")

    def _on_failure(self, request: Any, info: Any, *_: Any, **__: Any) -> None:
        error = getattr(info.exception, "exc", info.exception)
        kind = type(info.exception if isinstance(info.exception, Retry) else error)
        self._finish(request, OUTCOMES.get(kind, "failure"))

    def _on_timeout(self, request: Any, soft: bool, timeout: float) -> None:
        if not soft:
            self._finish(request, "timeout")

    def _watch(self, request_class: Any, task: str) -> None:
        """No signal fires here when a task starts or ends, and Celery's generated request class
        overrides a custom `Task.Request`, so wrap the generated class's callbacks."""
        request_class.qrot_task = printable(task)
        hooks: dict[str, Callable[..., None]] = {
            "on_accepted": self._start,
            "on_success": self._on_success,
            "on_failure": self._on_failure,
            "on_timeout": self._on_timeout,
        }
        for name, hook in hooks.items():
            setattr(request_class, name, _preceded_by(hook, getattr(request_class, name)))


def _preceded_by(hook: Callable[..., None], callback: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(callback)
    def both(*args: Any, **kwargs: Any) -> Any:
        try:
            hook(*args, **kwargs)
        except Exception as error:
            _complain_once(type(error).__name__)
        return callback(*args, **kwargs)

    return both


@lru_cache(16)
def _complain_once(error: str) -> None:
    logger.warning("celery-qrot could not time a task (%s). The task itself is unaffected.", error)


def _tally(key: Key, pages: list[Counts]) -> Tally:
    runs = ((total / n, n) for counts in pages for total, n in counts.runs.values())
    return Tally(
        task=key[0],
        queue=key[1],
        received=sum(counts.received for counts in pages),
        started=sum(counts.started for counts in pages),
        late=sum(counts.late for counts in pages),
        longest_wait=max(counts.longest_wait for counts in pages),
        runs=list(histogram(runs)),
    )
