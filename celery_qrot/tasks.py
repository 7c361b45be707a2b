"""The beat entry. As a queued task the tick would wait behind the backlog that it must fix."""

import atexit
import logging
from contextlib import closing
from typing import Any

from celery import Task, shared_task, signals

from .background import Background

logger = logging.getLogger(__name__)


class TickInBeat(Task):
    controller: Any = None  # Set only in beat's process.
    ticking = Background("tick")

    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        if self.controller is None:
            return super().apply_async(*args, **kwargs)
        self.ticking.start(self._tick)  # Skipped while the last tick is still running.
        return None

    def _tick(self) -> None:
        try:
            self.controller.tick()
        except Exception:
            logger.exception("The tick failed; the next one will try again.")


@shared_task(name="celery_qrot.scale", base=TickInBeat, bind=True, ignore_result=True)
def scale(self: Task) -> None:
    from .controller import Controller

    with closing(Controller(self.app, once=True)) as controller:
        controller.tick()


@signals.beat_init.connect
def _on_beat_init(sender: Any, **_: Any) -> None:
    from .controller import Controller

    TickInBeat.controller = Controller(sender.app)
    atexit.register(_hand_over)


def _hand_over() -> None:
    if not TickInBeat.ticking.busy:
        TickInBeat.controller.close()
