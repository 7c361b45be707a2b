"""Our part of Django's settings."""

from functools import cache
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver

from ..config import Config, parse
from ..worker.report import Project


@cache
def config() -> Config:
    return getattr(settings, "QROT_PRIVATE", None) or parse(getattr(settings, "QROT", {}), Config)


def is_private() -> bool:
    """Whether this Django is ours alone, because the Celery app has no Django project."""
    return hasattr(settings, "QROT_PRIVATE")


def command(name: str) -> str:
    return f"celery qrot {name}" if is_private() else f"manage.py qrot_{name}"


def project(app: Any) -> Project:
    if is_private():
        return Project.of(app, settings.QROT_PRIVATE.database_name)  # type: ignore[misc]
    return Project.of(app, settings.DATABASES.get("default", {}).get("NAME"))


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "QROT":
        config.cache_clear()
