"""Celery without a Django project: what `INSTALLED_APPS` does in one."""

from typing import Any

from celery import signals

from . import stamp, tasks
from .config import BadSettings, StandaloneConfig, parse


def connect(app: Any) -> None:
    app.qrot_standalone = True
    signals.before_task_publish.connect(stamp.add, weak=False)
    signals.worker_init.connect(_on_worker_init)
    signals.beat_init.connect(_on_beat_init)


def is_standalone(app: Any) -> bool:
    return getattr(app, "qrot_standalone", False)


def settings_of(app: Any) -> StandaloneConfig:
    try:
        return parse(app.conf.get("qrot") or {}, StandaloneConfig, "app.conf.qrot")
    except BadSettings as error:
        raise SystemExit(str(error)) from None  # Celery swallows a signal handler's exceptions.


def _on_worker_init(sender: Any, **_: Any) -> None:
    from .worker.install import install
    from .worker.report import Project

    if is_standalone(sender.app):
        config = settings_of(sender.app)
        install(sender, config, Project.of(sender.app, config.database_name))


def _on_beat_init(sender: Any, **_: Any) -> None:
    if not is_standalone(sender.app):
        return
    from .django import private

    private.set_up(sender.app)
    tasks.tick_in_beat(sender)
    entries = [
        *sender.app.conf.beat_schedule.values(),
        *map(vars, sender.scheduler.schedule.values()),
    ]
    if not any(entry.get("task") == tasks.scale.name for entry in entries):
        sender.scheduler.update_from_dict({"qrot": {"task": tasks.scale.name, "schedule": 5.0}})
