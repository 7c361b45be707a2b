"""A worker's own loop: its size and intake, within what a tick has granted."""

from collections import deque
from typing import Any

from celery.worker import state

from ..planning.rules import Rule
from ..planning.sizing import LONGEST_HOLD, WARY_FOR, Grant, Sizer, most_in_hand
from . import returning
from .intake import Intake
from .machine import Cores, Memory
from .pools import PreforkResizer, Resizer, SharedPipeResizer
from .timing import TaskTimer

SHORT_TASK = 0.5
SLOTS_FOR_SHORT_TASKS = 2  # Beyond what the cores can bear.


class Steering:
    def __init__(self, worker: Any, resizer: Resizer, intake: Intake, timer: TaskTimer) -> None:
        self.sizer = Sizer()
        self.cores = Cores() if resizer.forker else Cores(most=1)
        self.memory = Memory()
        self.most = 0  # Tasks that may run at once right now.
        self.held_back_by: Rule | None = None
        self._worker, self._resizer, self._intake, self._timer = worker, resizer, intake, timer
        self._finished: deque[tuple[float, int]] = deque()
        self._gave_back_at = -WARY_FOR
        self._cost_due = 0.0

    @property
    def bearable(self) -> int:
        return min(self.cores.slots, self.memory.slots)

    def measure(self, now: float) -> None:
        resizer, running = self._resizer, list(state.active_requests)
        busy = [request.worker_pid for request in running] if resizer.forker else resizer.pids()
        self.cores.sample(now, busy, len(running))
        if resizer.forker:
            self.memory.sample(now, resizer.pids(), busy, self._timer.has_seen_a_task(now))
            if now >= self._cost_due:
                self.sizer.cost = resizer.forker.startup + self._timer.first_run_extra()
                self._cost_due = now + 1
        self._finished.append((now, self._timer.finished))
        while self._finished[0][0] < now - 1:
            self._finished.popleft()

    def size(self, now: float, grant: Grant, in_hand: int) -> int:
        self.most = self._most(now, grant, in_hand)
        self.sizer.note(now, min(self.most, in_hand))
        return self.sizer.size(now, grant.floor, self.most)

    def regulate_intake(self, now: float, grant: Grant) -> None:
        intake, pace = self._intake, self._finished[-1][1] - self._finished[0][1]
        if isinstance(self._resizer, SharedPipeResizer):
            intake.most_in_hand = self.most
        if not isinstance(self._resizer, PreforkResizer):
            return
        intake.most_in_hand = most_in_hand(grant, self.most, pace, now - self._gave_back_at)
        waiting = returning.waiting_for_a_slot(self._worker)
        if len(state.active_requests) < self.most:
            intake.stuck = False
        elif len(waiting) > pace and self._worker.consumer.connection:
            held = now - getattr(returning.request_of(waiting[0]), "qrot_received_at", now)
            if held > LONGEST_HOLD and (grant.others_have_room or returning.is_free(self._worker)):
                intake.stuck, self._gave_back_at = True, now

    def _most(self, now: float, grant: Grant, in_hand: int) -> int:
        if self._timer.expiry_looms(now):
            wanted = cores = grant.limit
        else:
            wanted, cores = grant.allowance, self.cores.slots
            if wanted >= cores and self._next_is_short():
                wanted = cores = min(grant.limit, cores + SLOTS_FOR_SHORT_TASKS)
        most = max(grant.floor, min(wanted, cores, self.memory.slots))
        self.held_back_by = None
        if in_hand >= most >= self.memory.slots:
            self.held_back_by = Rule.MEMORY
        elif in_hand >= most >= self.cores.slots and self.cores.full:
            self.held_back_by = Rule.CORES
        return most

    def _next_is_short(self) -> bool:
        waiting = returning.waiting_for_a_slot(self._worker)
        if not (waiting and self.cores.full and len(waiting) <= 2 * SLOTS_FOR_SHORT_TASKS):
            return False
        return self._timer.usual(returning.request_of(waiting[0]).type) < SHORT_TASK
