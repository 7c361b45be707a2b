"""The controller for a Celery app, with the ORM as its store."""

import logging
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.utils.log import AdminEmailHandler

from ..background import Background
from ..controller import Controller
from ..durations.estimates import DurationEstimates
from ..observing.cluster import CeleryCluster
from ..recording import notices
from ..recording.status import Status
from ..recording.store import FallibleStore
from ..scalers.replicas import Replicas
from ..signals import decided
from ..text import describe
from ..tick import Tick
from . import settings
from .store import DatabaseStore

logger = logging.getLogger("celery_qrot")


def controller_for(
    app: Any,
    *,
    beat: Any = None,
    once: bool = False,
    interval: float | None = None,
    only: str | None = None,
    dry_run: bool = False,
) -> Controller:
    """`once` is for a process that ticks one time: it can wait longer, having no second chance."""
    config, io_timeout, receivers = settings.config(), 10.0 if once else 2.0, Background("signal")
    tick = Tick(
        config,
        CeleryCluster(app, settings.project(app), beat),
        {name: Replicas.from_settings(p.scaler) for name, p in config.pools.items() if p.scaler},
        DurationEstimates(config),
        owner=uuid.uuid4().hex[:12],
        interval=interval,
        dry_run=dry_run or config.dry_run,
        io_timeout=io_timeout,
    )

    def announce(statuses: Mapping[str, Status]) -> None:
        if decided.has_listeners(Controller):
            with suppress(TimeoutError):
                receivers.call(lambda: _send_decided(statuses), io_timeout if once else 0)

    _mail_incidents()
    store = FallibleStore(DatabaseStore(config), io_timeout, Background("database"))
    notifier = notices.Notifier(config.alert_webhook)
    return Controller(
        tick, store, notifier, only=only, looking=dry_run, once=once, on_decided=announce
    )


def _send_decided(statuses: Mapping[str, Status]) -> None:
    for name, status in statuses.items():
        for receiver, result in decided.send_robust(Controller, pool=name, status=status.as_json()):
            if isinstance(result, Exception):
                who = getattr(receiver, "__qualname__", "A receiver")
                logger.warning("%s failed on the `decided` signal (%s).", who, describe(result))


def _mail_incidents() -> None:
    """Django's default LOGGING mails only the errors of its own loggers."""
    ours = (notices.logger, logger, logging.getLogger())
    if not any(isinstance(each, AdminEmailHandler) for log in ours for each in log.handlers):
        for handler in logging.getLogger("django").handlers:
            if isinstance(handler, AdminEmailHandler):
                notices.logger.addHandler(handler)
