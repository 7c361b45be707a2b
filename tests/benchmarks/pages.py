"""Admin pages over 14 days of 5 s ticks for 10 pools. Give `postgresql` to use that."""

import gc
import random
import sys
import time
from contextlib import ExitStack
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from .. import servers
from ..site import sqlite
from .stage import set_up_django, timed

DAY = 86400


def fill():
    """Each table as full as pruning lets it be: minutes, then two hours of ticks."""
    from celery_qrot.django.history.retention import EVERY_TICK_FOR, MOST_ROWS, tidy_pool
    from celery_qrot.django.models import Decision, Sample, Task
    from celery_qrot.durations.estimates import MOST_TASKS

    from .. import history

    now, rng = time.time(), random.Random(1)
    ages = [(age, 60) for age in range(14 * DAY, 2 * EVERY_TICK_FOR, -60)]
    ages += [(age, 5) for age in range(2 * EVERY_TICK_FOR, 0, -5)]
    pools = [history.pool(f"pool{number}") for number in range(10)]
    floats = ("backlog", "wait", "slot_seconds", "worked", "arrived", "arrived_work")
    for age, seconds in ages:  # Interleaved, as ticks write them.
        noise = {name: rng.uniform(0, 100) for name in floats}
        rows = (history.sample(p, now - age, seconds, merged=seconds > 5, **noise) for p in pools)
        Sample.objects.bulk_create(rows)
    Decision.objects.bulk_create(
        history.decision(pool, now - age * 20) for age in range(MOST_ROWS + 99) for pool in pools
    )
    Task.objects.bulk_create(
        Task(
            key=n,
            name=n,
            points=str([[0.123456789] * 2] * 10),
            mean=1,
            spread=1,
            source="recorded",
            seen_at=now,
        )
        for n in range(MOST_TASKS)
    )
    for pool in pools:
        fill_waits(pool, now, rng)
    slowest = max(timed(lambda p=p: tidy_pool(p.pk, now, 14))[0] for p in pools)
    print(f"Pruning a pool: {slowest:.2f} s")
    return pools[0]


def fill_waits(pool, now, rng):
    """A hundred task names in each pool, and as many late tasks as are kept."""
    from celery_qrot.django.history import retention, waits
    from celery_qrot.django.models import LateTasks
    from celery_qrot.worker.report import Tally

    names = [f"shop.{pool.name}.tasks.task_{number}" for number in range(100)]
    for age in [*range(14 * DAY, 2 * DAY, -6 * 3600), *range(2 * DAY, 0, -1800)]:
        counts = {bucket: rng.randint(1, 9999) for bucket in range(0, 60, 2)}
        counts |= {"paused": 9, "no worker": 9}
        waits.add(pool.pk, [Tally(name, "celery", waits=counts) for name in names], (), now)
        waits.keep_a_copy(pool.pk, now - age, now - 14 * DAY)
    late = {"pool": pool, "queue": "celery", "tasks": 3, "longest_wait": 44, "cause": "paused"}
    LateTasks.objects.bulk_create(
        LateTasks(at=now - number * 120, task=rng.choice(names), **late)
        for number in range(retention.MOST_ROWS)
    )


def megabytes():
    if connection.vendor == "sqlite":
        return Path(connection.settings_dict["NAME"]).stat().st_size / 1e6
    with connection.cursor() as cursor:
        cursor.execute("vacuum analyze")  # As autovacuum would have.
        cursor.execute("select pg_database_size(current_database())")
        return cursor.fetchone()[0] / 1e6


def main(stack):
    if sys.argv[1:] == ["postgresql"]:
        databases = {"default": stack.enter_context(servers.postgresql())}
    else:
        databases = sqlite(Path(stack.enter_context(TemporaryDirectory())) / "db")
    set_up_django({"DATABASES": databases})
    from django.contrib.auth.models import User
    from django.db import transaction

    from celery_qrot.django.admin.charts import RANGES

    call_command("migrate", verbosity=0)
    with transaction.atomic():
        pool = fill()
    print(f"The database: {megabytes():.0f} MB")
    gc.collect()
    (client := Client()).force_login(User.objects.create_superuser("operator"))
    charts = [f"pool/{pool.pk}/change/?range={key}" for key in RANGES]
    history = ["decision/", f"decision/?pool__id__exact={pool.pk}&kind=lt&last=7d"]
    reports = [
        f"latetasks/?range={key}{only}" for key in ("24h", "7d") for only in ("", "&pool=pool0")
    ]
    for options in ([], ["--hours", "336"], ["--hours", "336", "--pool", "pool0"]):
        slowest = max(
            timed(lambda o=options: call_command("qrot_report", "--json", *o, stdout=StringIO()))[0]
            for _ in range(5)
        )
        print(f"qrot_report {' '.join(options):38} {slowest * 1000:4.0f} ms")
    for page in ("pool/", *charts, *history, "decision/?q=nothing", "task/", "incident/", *reports):
        url = f"/admin/celery_qrot/{page}"
        with CaptureQueriesContext(connection) as queries:
            assert client.get(url).status_code == 200
        count = len(queries)
        slowest = max(timed(lambda url=url: client.get(url))[0] for _ in range(5))
        print(f"{page:50} {slowest * 1000:4.0f} ms, {count} queries")


if __name__ == "__main__":
    with ExitStack() as stack:
        main(stack)
