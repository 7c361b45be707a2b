"""Times tasks in the worker's main process, which outlives killed children. No I/O."""

import logging
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from functools import lru_cache, wraps
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

from celery.exceptions import Retry, Terminated, TimeLimitExceeded, WorkerLostError
from celery.worker import state

from .. import stamp
from ..config import Config
from ..metrics.worker import WorkerMetrics
from ..planning import waits
from ..planning.backlog import CLOCK_TOLERANCE, OLDEST_STAMP
from ..planning.durations import histogram
from ..text import printable
from .queues import queue_finder
from .report import RunningTask, Tally
from .warmup import Warmup

logger = logging.getLogger(__name__)

PAGE_SECONDS = 600
STEPS_TO_DOUBLE = 6  # Finer than estimates keep, so that their spread is right.
EXPIRY_NOTICE = 10.0  # A tick may not come sooner than this.
OUTCOMES = {
    Retry: "retry",
    Terminated: "revoked",
    TimeLimitExceeded: "timeout",
    WorkerLostError: "lost",
}
Key = tuple[str, str]  # task, queue


class TaskTimer:
    """Each report closes a numbered page, so any number of askers count each task once.

    Callbacks only note events, which `summarise` adds up in bulk: that is cheaper for each task,
    and needs no lock where the pool calls back from many threads.
    """

    def __init__(self, config: Config) -> None:
        self.metrics: WorkerMetrics | None = None
        self.page = self.finished = 0
        self._warmup = Warmup()
        self.usual, self.first_run_extra = self._warmup.usual, self._warmup.extra
        self._target_for = lru_cache(1024)(config.target_for)
        self._queue_of: Callable[[Any], str] = lambda request: ""
        self._received: deque[Key] = deque()
        self._started: deque[tuple[Key, float]] = deque()
        self._ended: deque[tuple[Key, float, str, Any]] = deque()
        self._open: dict[Key, Tally] = {}
        self._closed: deque[tuple[int, float, dict[Key, Tally]]] = deque(maxlen=256)
        self._started_at: dict[Any, float] = {}
        self._lifetimes: dict[Key, float] = {}
        self._at_risk_from: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._risk_seen_at = -math.inf
        self._queue_waits: dict[str, float] = {}
        self._queue_waits_at = 0.0
        self._lock = Lock()

    def expect_waits(self, waits: dict[str, float], age: float) -> None:
        """The longest that each queue's tasks can have waited, `age` seconds ago."""
        self._queue_waits, self._queue_waits_at = waits, time.monotonic() - age

    def on_received(self, sender: Any, request: Any, **_: Any) -> None:
        if not hasattr(request, "qrot_task"):
            self._watch(type(request), request.type)
            self._queue_of = queue_finder(sender)
        now, clock = time.monotonic(), time.time()
        queue = self._queue_of(request)
        waited = clock - (stamp.read(request.message.headers or {}) or 0)
        if not 0 <= waited <= CLOCK_TOLERANCE:
            waited = self._believable(waited, request, queue, now)
        if request.eta:
            waited = min(waited, clock - request.eta.timestamp())
        request.qrot_key = key = request.qrot_task, queue
        request.qrot_received_at, request.qrot_ready_at = now, now - waited
        self._received.append(key)
        if request.expires:
            left = request.expires.timestamp() - clock
            self._lifetimes[key] = min(left + waited, self._lifetimes.get(key, math.inf))
            notice = max(EXPIRY_NOTICE, (left + waited) / 2)
            self._at_risk_from[request] = max(now - waited, now + left - notice)

    def expiry_looms(self, now: float) -> bool:
        """Whether a task in hand may expire if it waits. More like it may be close behind."""
        for request, since in list(self._at_risk_from.items()):
            if since <= now and request in state.reserved_requests:
                self._risk_seen_at = now
            if request.time_start:
                del self._at_risk_from[request]
        return now - self._risk_seen_at < 1

    def has_seen_a_task(self, now: float) -> bool:
        return bool(self.finished) or any(now - at > 2 for at in self._started_at.copy().values())

    def running(self) -> list[RunningTask]:
        now = time.monotonic()
        started = self._started_at.copy().items()
        return [RunningTask._make((*request.qrot_key, now - at)) for request, at in started]

    def summarise(self) -> None:
        with self._lock:
            for key, count in Counter(_take(self._received)).items():
                tally = self._tally(key)
                tally.received += count
                if lifetime := self._lifetimes.pop(key, None):
                    tally.lifetime = min(lifetime, tally.lifetime or lifetime)
            started: dict[Key, list[float]] = defaultdict(list)
            ended: dict[tuple[Key, str], list[tuple[float, Any]]] = defaultdict(list)
            for key, wait in _take(self._started):
                started[key].append(wait)
            for key, seconds, outcome, pid in _take(self._ended):
                ended[key, outcome].append((seconds, pid))
            for key, seen in started.items():
                _add(self._tally(key), _of_waits(key, seen, self._target_for(key[1])))
            for (key, outcome), runs in ended.items():
                points = [(seconds, 1.0) for seconds, _ in runs]
                if outcome == "success":
                    self._warmup.note(key[0], runs)
                    _add(self._tally(key), Tally(*key, runs=points))
                else:
                    _add(self._tally(key), Tally(*key, failures=points))

    def tallies(self, after: int) -> list[Tally]:
        for request in self._started_at.copy():
            if request not in state.active_requests and not getattr(request, "qrot_ended", 0):
                request.qrot_ended = True  # Its callback may be under way: wait one report.
            elif request not in state.active_requests:
                self._finish(request, "lost")
        self.summarise()
        now = time.monotonic()
        with self._lock:
            if self._open:
                self.page += 1
                self._closed.append((self.page, now, self._open))
                self._open = {}
        while self._closed and self._closed[0][1] < now - PAGE_SECONDS:
            self._closed.popleft()
        merged: dict[Key, Tally] = {}
        for number, _, page in self._closed:
            for key, tally in page.items() if number > after else ():
                _add(merged.setdefault(key, Tally(*key)), tally)
        return list(merged.values())

    def _tally(self, key: Key) -> Tally:
        return self._open.get(key) or self._open.setdefault(key, Tally(*key))

    def _believable(self, waited: float, request: Any, queue: str, now: float) -> float:
        """A wait by the stamp, unless the stamp is missing or a bad clock's."""
        oldest = self._queue_waits.get(queue)
        returned = stamp.was_returned(request.message.headers or {}, request.delivery_info)
        possible = OLDEST_STAMP
        if oldest is not None and not returned:
            possible = math.ceil(oldest + now - self._queue_waits_at)
        if -CLOCK_TOLERANCE <= waited <= possible + CLOCK_TOLERANCE:
            return max(0.0, waited)
        return oldest or 0.0

    def _start(self, request: Any, pid: Any, time_accepted: float) -> None:
        wait = time_accepted - request.qrot_ready_at
        self._started_at[request] = time_accepted
        self._started.append((request.qrot_key, wait))
        if self.metrics:
            task, queue = request.qrot_key
            self.metrics.started(task, queue, max(0.0, wait))

    def _finish(self, request: Any, outcome: str) -> None:
        started_at = self._started_at.pop(request, None)
        if started_at is None:
            return
        seconds = time.monotonic() - started_at
        self.finished += 1
        self._ended.append((request.qrot_key, seconds, outcome, request.worker_pid))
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


def _of_waits(key: Key, seen: list[float], target: float) -> Tally:
    late = sum([wait > target for wait in seen])
    longest, counts = max(0.0, *seen), Counter(map(waits.bucket, seen))
    return Tally(*key, started=len(seen), late=late, longest_wait=longest, waits=counts)


def _add(total: Tally, more: Tally) -> None:
    total.received += more.received
    total.started += more.started
    total.late += more.late
    total.longest_wait = max(total.longest_wait, more.longest_wait)
    total.lifetime = min(filter(None, (total.lifetime, more.lifetime)), default=None)
    if more.waits:
        total.waits = Counter(total.waits) + Counter(more.waits)
    if more.runs:
        total.runs = histogram([*total.runs, *more.runs], STEPS_TO_DOUBLE)
    if more.failures:
        total.failures = histogram([*total.failures, *more.failures], STEPS_TO_DOUBLE)


def _take(events: deque[Any]) -> Iterator[Any]:
    return (events.popleft() for _ in range(len(events)))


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
