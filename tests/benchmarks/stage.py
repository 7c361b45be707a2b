"""What the live benchmarks share."""

import gc
import json
import os
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import django

from .. import servers
from ..site import Site


@contextmanager
def site_on_redis(qrot=None, broker=None, results=False, **options):
    with (
        TemporaryDirectory() as folder,
        servers.Redis(folder) as redis,
        Site(
            Path(folder),
            broker or redis.url,
            qrot,
            **options,
            **{"CELERY_RESULT_BACKEND": redis.url} if results else {},
        ) as site,
    ):
        yield site
        gc.collect()  # A result that outlives Redis would retry it for a minute.


def set_up_django(settings):
    """Makes this process part of a deployment."""
    os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", TEST_SETTINGS=json.dumps(settings))
    django.setup()


def timed(call):
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result
