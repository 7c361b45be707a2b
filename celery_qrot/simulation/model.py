"""A model of queues and workers, moved from event to event.

A slot is paid for from its launch until it stops, and stops only between jobs.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any

from ..planning.sizing import BURST, LONGEST_HOLD, Grant, Sizer, most_in_hand, slots_for_cores
from .setup import Setup
from .traces import Job


class Worker:
    def __init__(self, model: Model, ceiling: int, ready_at: float) -> None:
        self.name = f"w{next(model.numbers)}"
        self.ceiling, self.ready_at, self.up = ceiling, ready_at, False
        self.sizer = model.sizer()
        self.grant = Grant(1, ceiling, ceiling)
        self.size = self.ready = 0  # Processes: forked, and able to work.
        self.most, self.most_in_hand = ceiling, float(ceiling)
        self.pace = 0.0  # Jobs finished a second.
        self.held: deque[tuple[Job, float]] = deque()  # With when each was taken.
        self.running: dict[int, tuple[Job, float]] = {}
        self.draining = self.retiring = self.stuck = self.cores_full = False
        self.gave_back_at = -math.inf
        self.check_at = math.inf
        # Since the last report.
        self.received: list[Job] = []
        self.started: list[Job] = []
        self.finished: list[tuple[Job, float]] = []


class Model:
    def __init__(
        self, jobs: Sequence[Job], setup: Setup, sizer: Callable[[], Sizer], prefetch: bool
    ) -> None:
        self.setup, self.sizer, self.numbers = setup, sizer, count()
        self.now = jobs[0].enqueued_at // setup.interval * setup.interval
        self.queues: dict[str, deque[Job]] = {
            name: deque() for name in sorted({j.queue for j in jobs})
        }
        self.queued = self.busy = self.launches = self.peak = self.slots = 0
        self.taken = dict.fromkeys(self.queues, 0)
        self.workers: list[Worker] = []
        self.waits: list[tuple[Job, float]] = []
        self.last_end, self.paid_until_last_end = self.now, 0.0
        self._jobs, self._next = jobs, 0
        self._multiplier = setup.prefetch_multiplier if prefetch else 0
        self._events: list[tuple[float, int, Callable[..., None], Worker, Any]] = []
        self._turns: deque[Worker] = deque()
        self._lines = deque(self.queues.items())
        self._paid = 0.0  # Stop times less launch times.
        replicas = math.ceil(setup.minimum / setup.step)
        for number in range(replicas if setup.replica_concurrency else setup.workers):
            share = (setup.maximum + number) // setup.workers
            self._on_up(self._add(setup.replica_concurrency or share, self.now), None)
        self.launches = 0

    @property
    def done(self) -> bool:
        return len(self.waits) == len(self._jobs) and not self.busy

    @property
    def next_arrival(self) -> float:
        return self._jobs[self._next].enqueued_at if self._next < len(self._jobs) else math.inf

    @property
    def oldest_wait(self) -> float:
        return max((self.now - q[0].enqueued_at for q in self.queues.values() if q), default=0.0)

    def advance(self, until: float) -> None:
        events, arrival = self._events, self.next_arrival
        while True:
            if events and events[0][0] <= arrival and events[0][0] <= until:
                self.now, _, handle, worker, detail = heappop(events)
                handle(worker, detail)
            elif arrival <= until:
                job, self.now = self._jobs[self._next], arrival
                self.queues[job.queue].append(job)
                self._next, self.queued = self._next + 1, self.queued + 1
                self.deliver()
                arrival = self.next_arrival
            else:
                self.now = until
                return

    def launch_replica(self) -> None:
        worker = self._add(self.setup.step, self.now + self.setup.startup)
        self.launches += 1
        self._at(worker.ready_at, self._on_up, worker)

    def stop_replica(self, worker: Worker) -> None:
        self.workers.remove(worker)
        self._pay(-worker.ceiling)
        if worker.up:
            self._turns.remove(worker)
        worker.up = worker.draining = True

    def retire(self, worker: Worker, retiring: bool) -> None:
        """The platform itself stops the replica as soon as it is idle."""
        worker.draining = worker.retiring = retiring
        if retiring and not worker.running:
            self.stop_replica(worker)

    def steer(self, worker: Worker, grant: Grant) -> None:
        worker.grant = grant
        self._settle(worker)

    def drain(self, worker: Worker, draining: bool) -> None:
        worker.draining = draining
        if draining:
            self._give_back(worker)

    def deliver(self) -> None:
        """Workers take from the broker in turn, and from its queues in turn."""
        turns, lines, passed = self._turns, self._lines, 0
        while self.queued and passed < len(turns):
            worker = turns[0]
            turns.rotate(-1)
            held = len(worker.held)
            if (
                worker.draining
                or worker.stuck
                or held + len(worker.running) >= worker.most_in_hand
                or (self._multiplier and held >= self._multiplier * worker.most)
            ):
                passed += 1
                continue
            lines.rotate(-1)
            while not lines[0][1]:
                lines.rotate(-1)
            name, line = lines[0]
            job, self.queued, passed = line.popleft(), self.queued - 1, 0
            self.taken[name] += 1
            worker.held.append((job, self.now))
            worker.received.append(job)
            self._adjust(worker)

    def _add(self, ceiling: int, ready_at: float) -> Worker:
        self.workers.append(worker := Worker(self, ceiling, ready_at))
        if self.setup.replica_concurrency:
            worker.size = worker.ready = ceiling
        else:
            worker.size = worker.ready = 1
            worker.sizer.cost = self.setup.startup
        self._pay(worker.size)
        return worker

    def _settle(self, worker: Worker) -> None:
        grant, busy = worker.grant, len(worker.running)
        worker.most = grant.allowance
        if (cores := self.setup.cores) < math.inf and self._multiplier:
            used = min(busy, cores)
            slots, worker.cores_full = slots_for_cores(busy, used, busy - used, cores)
            worker.most = min(worker.most, max(BURST, math.ceil(slots)))
        if not self._multiplier:
            worker.most_in_hand = worker.most
        elif self.setup.broker == "redis":
            since = self.now - worker.gave_back_at
            worker.most_in_hand = most_in_hand(grant, worker.most, int(worker.pace), since)
        else:
            worker.most_in_hand = math.inf
        self._adjust(worker)

    def _adjust(self, worker: Worker) -> None:
        now, held, running, most = self.now, worker.held, worker.running, worker.most
        check_at = math.inf
        if not self.setup.replica_concurrency:
            in_hand = len(held) + len(running)
            worker.sizer.note(now, in_hand if in_hand < most else most)
            size = worker.sizer.size(now, worker.grant.floor, most)
            if size != worker.size:
                self._resize(worker, size)
            check_at = worker.sizer.next_shrink
        while held and len(running) < worker.ready and len(running) < most:
            self._start(worker, held.popleft()[0])
        if len(running) < most:
            worker.stuck = False
        elif len(held) > worker.pace and (
            self.setup.broker == "redis" or worker.grant.others_have_room
        ):
            check_at = min(check_at, max(now, held[0][1] + LONGEST_HOLD))
        if check_at < worker.check_at:
            worker.check_at = check_at
            self._at(check_at, self._on_check, worker)

    def _resize(self, worker: Worker, size: int) -> None:
        if size > worker.size:
            self.launches += size - worker.size
            self._at(self.now + self.setup.startup, self._on_forked, worker, size - worker.size)
        else:
            size = max(size, worker.size - worker.ready + len(worker.running))
            worker.ready -= worker.size - size
        self._pay(size - worker.size)
        worker.size = size

    def _start(self, worker: Worker, job: Job) -> None:
        self.busy += 1
        self.waits.append((job, self.now - job.enqueued_at))
        worker.started.append(job)
        worker.running[number := len(self.waits)] = job, self.now
        setup = self.setup
        crowding = max(1.0, self.busy / setup.bottleneck, len(worker.running) / setup.cores)
        self._at(self.now + job.duration * crowding, self._on_finish, worker, number)

    def _give_back(self, worker: Worker) -> None:
        while worker.held:
            job = worker.held.pop()[0]
            self.queues[job.queue].appendleft(job)
            self.taken[job.queue] -= 1
            self.queued += 1

    def _on_up(self, worker: Worker, _: None) -> None:
        if not worker.up:
            worker.up = True
            self._turns.append(worker)
            self._settle(worker)
            self.deliver()

    def _on_forked(self, worker: Worker, processes: int) -> None:
        worker.ready += processes
        self._adjust(worker)

    def _on_finish(self, worker: Worker, number: int) -> None:
        job, started_at = worker.running.pop(number)
        worker.finished.append((job, self.now - started_at))
        self.busy -= 1
        self.last_end, self.paid_until_last_end = self.now, self._paid + self.slots * self.now
        self._adjust(worker)
        if worker.retiring:
            self.retire(worker, True)
        if self.queued:
            self.deliver()

    def _on_check(self, worker: Worker, _: None) -> None:
        if worker.check_at > self.now:
            return
        worker.check_at = math.inf
        overdue = len(worker.held) > worker.pace and worker.held[0][1] + LONGEST_HOLD <= self.now
        if overdue and len(worker.running) >= worker.most:
            worker.stuck, worker.gave_back_at = True, self.now
            self._give_back(worker)
        self._settle(worker)
        self.deliver()

    def _at(
        self, when: float, handle: Callable[..., None], worker: Worker, detail: Any = None
    ) -> None:
        heappush(self._events, (when, next(self.numbers), handle, worker, detail))

    def _pay(self, slots: int) -> None:
        self._paid -= slots * self.now
        self.slots += slots
        if self.slots > self.peak:
            self.peak = self.slots
