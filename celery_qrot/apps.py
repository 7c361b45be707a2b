from typing import Any

from celery import signals
from django.apps import AppConfig
from django.core import checks
from django.db import connections

from . import background, stamp, tasks
from .django import settings
from .django.checks import check_settings, refuse_bad_settings


class QrotConfig(AppConfig):
    name = "celery_qrot.django"
    label = "celery_qrot"
    verbose_name = "Celery autoscaling"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register(check_settings)
        background.tidy_ups.add(connections.close_all)
        if not settings.is_private():
            signals.before_task_publish.connect(stamp.add, weak=False)
            signals.worker_init.connect(_on_worker_init)
            signals.beat_init.connect(_on_beat_init)


def _on_worker_init(sender: Any, **_: Any) -> None:
    from .worker.install import install  # Web processes need none of the worker's modules.

    refuse_bad_settings()
    install(sender, settings.config(), settings.project(sender.app))


def _on_beat_init(sender: Any, **_: Any) -> None:
    tasks.tick_in_beat(sender)
