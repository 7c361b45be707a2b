from importlib import import_module
from typing import Any

from celery import signals
from django.apps import AppConfig
from django.core import checks
from django.core.signals import setting_changed

from . import stamp
from .checks import check_settings, refuse_bad_settings
from .conf import config


class QrotConfig(AppConfig):
    name = "celery_qrot"
    verbose_name = "Celery autoscaling"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register(check_settings)
        setting_changed.connect(_forget_settings)
        signals.before_task_publish.connect(stamp.add, weak=False)
        signals.worker_init.connect(_on_worker_init)
        signals.beat_init.connect(refuse_bad_settings)
        import_module(".tasks", self.name)  # Beat would silently queue a task that it lacks.


def _on_worker_init(sender: Any, **_: Any) -> None:
    from .worker.install import install  # Web processes need none of the worker's modules.

    refuse_bad_settings()
    install(sender, config())


def _forget_settings(setting: str, **_: Any) -> None:
    if setting == "QROT":
        config.cache_clear()
