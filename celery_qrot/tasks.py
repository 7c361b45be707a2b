"""The beat entry. As a queued task the tick would wait behind the backlog that it must fix."""

import atexit
import logging
from contextlib import closing
from typing import Any

from celery import Task, shared_task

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
    if getattr(self.app, "qrot_standalone", False):
        raise RuntimeError("The tick runs inside beat, or as `celery qrot scale`; not in a worker.")
    from .django.controller import controller_for

    with closing(controller_for(self.app, once=True)) as controller:
        controller.tick()


def tick_in_beat(beat: Any) -> None:
    from .django.checks import refuse_bad_settings
    from .django.controller import controller_for

    refuse_bad_settings()
    TickInBeat.controller = controller_for(beat.app, beat=beat)
    atexit.register(_hand_over)


def _hand_over() -> None:
    if not TickInBeat.ticking.busy:
        TickInBeat.controller.close()
