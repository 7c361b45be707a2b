"""A Django of our own, for the store and the pages of a Celery app that has no Django project."""

import logging
import os
import secrets
from functools import cache
from typing import Any

import dj_database_url
import django
from django.conf import settings
from django.core.management import call_command

from ..background import Background
from ..standalone import settings_of
from ..text import describe

logger = logging.getLogger(__name__)

MIGRATION_TIMEOUT = 60
CONTRIB = ["admin", "auth", "contenttypes", "messages", "sessions", "staticfiles"]
CONTEXT = {"template": "request", "contrib.auth": "auth", "contrib.messages": "messages"}


def has_project() -> bool:
    return settings.configured or "DJANGO_SETTINGS_MODULE" in os.environ


def set_up(app: Any) -> None:
    if has_project():
        raise SystemExit(
            "In a Django project, add celery_qrot to INSTALLED_APPS instead of calling install()."
        )
    config = settings_of(app)
    try:
        database = dj_database_url.parse(config.database.get_secret_value())
    except ValueError:
        raise SystemExit(
            "app.conf.qrot['DATABASE'] should be a URL like postgresql://user:password@host/name "
            "or sqlite:////path/to/file."
        ) from None
    processors = [f"django.{module}.context_processors.{name}" for module, name in CONTEXT.items()]
    settings.configure(
        QROT_PRIVATE=config,
        DATABASES={"default": database},
        INSTALLED_APPS=[*(f"django.contrib.{name}" for name in CONTRIB), "celery_qrot"],
        MIDDLEWARE=[
            "django.middleware.common.CommonMiddleware",
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            "django.middleware.clickjacking.XFrameOptionsMiddleware",
        ],
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
        ROOT_URLCONF="celery_qrot.django.dashboard",
        ALLOWED_HOSTS=["127.0.0.1", "localhost"],
        SECRET_KEY=secrets.token_urlsafe(50),
        SESSION_COOKIE_NAME="qrot_session",
        CSRF_COOKIE_NAME="qrot_csrf",
        STATIC_URL="/static/",
        TIME_ZONE=getattr(app.timezone, "key", "UTC"),
        LOGGING_CONFIG=None,
    )
    django.setup()
    try:
        Background("migrate").call(migrate, MIGRATION_TIMEOUT)
    except Exception as error:  # Each tick tries again.
        logger.warning("celery-qrot's database is not ready (%s).", describe(error))


@cache
def migrate() -> None:
    call_command("migrate", verbosity=0, skip_checks=True)
