"""Probes of the live set-up. They change nothing."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, Error, connections, router
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Sum

from ..background import result_by
from ..config import AppSignal, Config
from ..durations import appsignal
from ..observing.beat import TASK
from ..observing.cluster import CeleryCluster
from ..observing.membership import PoolMembers, group, is_foreign
from ..observing.survey import Question, Survey
from ..recording.status import Status
from ..scalers.replicas import Replicas
from ..text import describe, span
from ..worker.report import Report
from . import checks, settings
from .history.pools import current_pools
from .history.writing import is_locked
from .models import Pool, Sample

CLOCK_SKEW = 5
CONNECTION_LIMITS = {
    "postgresql": """
        select least(
            current_setting('max_connections')::int
                - current_setting('superuser_reserved_connections')::int,
            (select nullif(rolconnlimit, -1) from pg_roles where rolname = current_user),
            (select nullif(datconnlimit, -1) from pg_database where datname = current_database())
        )""",
    "mysql": """
        select least(@@max_connections, coalesce(nullif(@@max_user_connections, 0), 1e9))""",
}


class Level(Enum):
    OK = "ok"
    WARNING = "warning"
    FAULT = "FAULT"


class Finding(NamedTuple):
    level: Level
    text: str
    fix: str = ""


Findings = Iterator[Finding]
ok, warning, fault = (partial(Finding, level) for level in Level)


def examine(app: Any) -> Findings:
    if problems := checks.problems():
        yield from (fault(problem.message, problem.fix) for problem in problems)
        return
    config, now = settings.config(), time.time()
    yield (database := _database())
    stored = current_pools(now) if database.level is Level.OK else []
    if database.level is Level.OK:
        yield from _ticks(app, [(pool, status) for pool, status in stored if pool.ticked_at], now)
    try:
        with closing(CeleryCluster(app, settings.project(app))) as cluster:
            yield from _broker(config, cluster, {pool.name: s for pool, s in stored})
    except Exception as error:
        yield fault(
            f"The broker cannot be read ({describe(error)}).", "Start it, or correct broker_url."
        )
    yield from _scalers(config)
    if config.appsignal:
        yield _appsignal(config.appsignal, app)


def _database() -> Finding:
    try:
        executor = MigrationExecutor(connections[router.db_for_write(Pool)])
        pending = executor.migration_plan(executor.loader.graph.leaf_nodes("celery_qrot"))
    except Error as error:
        return fault(
            f"The database cannot be reached ({describe(error)}).",
            "Start it, or correct DATABASES.",
        )
    if pending:
        return fault("Migrations are not applied.", "Run `manage.py migrate`.")
    return ok("The database is migrated.")


def _ticks(app: Any, pools: Sequence[tuple[Pool, Status]], now: float) -> Findings:
    if settings.is_private() or _has_beat_entry(app):
        yield ok("Beat has the entry.")
    elif all(status.state == "stale" for _, status in pools):  # Otherwise cron or RedBeat ticks.
        entry = f'{{"qrot": {{"task": "{TASK}", "schedule": 5.0}}}}'
        yield fault(f"No beat entry runs {TASK}.", f"Set CELERY_BEAT_SCHEDULE = {entry}.")
    start = f"Start `celery beat`, or `{settings.command('scale')} --every 5`."
    if not pools:
        yield fault("No tick has run yet.", start)
    if any(status.state == "stale" for _, status in pools) and is_locked():
        yield fault("The database is locked, so ticks go unrecorded.", "End what holds the lock.")
        return
    for pool, status in pools:
        age = status.age(now)
        last = f"Pool {pool.name} last ticked " + (
            "in the future." if age is None else f"{span(age)} ago."
        )
        yield fault(last, start) if status.state == "stale" else ok(last)
        if status.error and status.state != "stale":
            yield fault(
                f"Pool {pool.name} is failing: {status.error}.", status.advice or "See beat's log."
            )
        yield from _bounds(pool, status, now)


def _bounds(pool: Pool, status: Status, now: float) -> Findings:
    reaction = status.interval + status.startup
    if status.replicas is not None and reaction > status.target:
        yield warning(
            f"Pool {pool.name} needs {span(reaction)} to react, so a sudden rush will be late.",
            "Tick more often, raise TARGET_WAIT, or keep spare slots with MIN_CONCURRENCY.",
        )
    samples = Sample.objects.filter(pool=pool, at__gt=now - 3600)
    hour = samples.aggregate(work=Sum("arrived_work"), time=Sum("seconds"))
    load = hour["work"] / hour["time"] if (hour["time"] or 0) > 300 else 0
    if status.maximum and (needed := max(status.formula, round(load))) > status.maximum:
        yield warning(
            f"Pool {pool.name} needs {needed} slots for its target, but may have {status.maximum}.",
            "Raise MAX_CONCURRENCY or the workers' own limits, add workers, or raise TARGET_WAIT.",
        )


def _has_beat_entry(app: Any) -> bool:
    if any(entry.get("task") == TASK for entry in app.conf.beat_schedule.values()):
        return True
    if not apps.is_installed("django_celery_beat"):
        return False
    entries: Any = apps.get_app_config("django_celery_beat").get_model("PeriodicTask")
    return entries.objects.filter(task=TASK, enabled=True).exists()


def _broker(config: Config, cluster: CeleryCluster, stored: Mapping[str, Status]) -> Findings:
    asked_at = time.time()
    survey = cluster.survey(Question())
    answered_at = time.time()
    watched = {name: status.queues for name, status in stored.items()}
    pools = group(config, cluster.app, survey.reports, watched)
    queues = {*cluster.app.known_queues, *(queue for pool in pools for queue in pool.queues)}
    waiting = {lane.queue for lane in cluster.read(queues, ()).lanes if lane.length}
    yield ok("The broker can be read.")
    for name in survey.without_plugin:
        yield fault(
            f"Worker {name} lacks the plugin.", "Add celery_qrot to its app, and restart it."
        )
    ours = {worker.boot: pool for pool in pools for worker in pool.workers}
    for report in survey.reports:
        if pool := ours.get(report.boot):
            yield from _worker(
                report, pool, max(asked_at - report.clock, report.clock - answered_at)
            )
        elif is_foreign(report, cluster.app):
            yield warning(
                f"Worker {report.name} has another project's app name, default queue or database.",
                f"If it is yours, name a pool whose QUEUES are {report.queues}.",
            )
    for pool in pools:
        if not pool.found or pool.workers or not ours:
            yield from _pool(pool, survey)
        if pool.workers and (status := stored.get(pool.name)) and status.stranded:
            yield fault(f"Pool {pool.name} has {status.stranded} stranded tasks.", status.advice)
    served = {queue for report in survey.reports for queue in report.queues}
    served.update(queue for pool in pools if pool.settings.scaler for queue in pool.queues)
    for queue in sorted(waiting - served) if survey.possible else ():
        yield fault(
            f"Queue {queue} has tasks but no worker.",
            f"Start a worker with `-Q {queue}`, or route its tasks elsewhere.",
        )
    yield from _connections(config, pools)


def _connections(config: Config, pools: Sequence[PoolMembers]) -> Findings:
    """An idle fleet holds few connections, which hides this until the rush."""
    connection = connections[DEFAULT_DB_ALIAS]
    slots = min(sum(pool.max_slots for pool in pools), config.max_total_concurrency or math.inf)
    if query := CONNECTION_LIMITS.get(connection.vendor):
        with suppress(Error), connection.cursor() as cursor:
            cursor.execute(query)
            if slots >= (limit := int(cursor.fetchone()[0])):
                yield warning(
                    f"The pools may reach {slots:.0f} slots, against {limit} database connections.",
                    "Set MAX_TOTAL_CONCURRENCY below that, leaving room for your site and beat.",
                )


def _worker(report: Report, pool: PoolMembers, skew: float) -> Findings:
    name = f"Worker {report.name}"
    if report.fixed_because and not pool.settings.scaler:
        fix = "To have it resized, use prefork or gevent and Celery's own autoscaler; or a SCALER."
        yield warning(f"{name} is left alone: {report.fixed_because}.", fix)
    else:
        yield ok(f"{name} has {report.size} of {report.floor} to {report.ceiling} slots.")
    if not (report.prefetch_multiplier or report.gives_back):
        yield warning(
            f"{name} has unlimited prefetch, so other workers cannot help it.",
            "Set worker_prefetch_multiplier to 1 or more.",
        )
    if skew > CLOCK_SKEW:
        yield fault(
            f"{name} has a clock that is {span(skew)} off this host's.",
            "Synchronise the clocks with NTP.",
        )


def _pool(each: PoolMembers, survey: Survey) -> Findings:
    name, named = f"Pool {each.name}", each.settings
    if named.scaler:
        if not survey.possible and not named.replica_concurrency:
            yield fault(
                f"{name} cannot ask its workers for their size.", "Set REPLICA_CONCURRENCY."
            )
        if not survey.sees_running:
            yield fault(
                f"{name} cannot see its running tasks.",
                "Turn on worker_enable_remote_control or, on SQS, task_acks_late.",
            )
    elif not survey.possible:
        yield fault(
            f"{name} cannot be resized without remote control.",
            "Turn on worker_enable_remote_control, or give the pool a SCALER.",
        )
    elif not each.workers:
        yield fault(
            f"{name} has no workers.",
            f"Start one with `-Q {','.join(each.queues)}`: exactly those queues.",
        )
    elif (most := sum(worker.ceiling for worker in each.workers)) < named.min_concurrency:
        yield fault(
            f"{name} has MIN_CONCURRENCY above the {most} that its workers allow.",
            "Raise the workers' -c or --autoscale, or lower it.",
        )


def _scalers(config: Config) -> Findings:
    for name, pool in config.pools.items():
        if pool.scaler:
            platform = Replicas.from_settings(pool.scaler)
            try:
                result_by(platform.count(), time.monotonic() + 20)
            except Exception as error:
                yield fault(
                    f"Pool {name}: {platform.explain(error)}.",
                    "Check its OPTIONS, credentials and permissions.",
                )
            else:
                yield ok(f"Pool {name} can reach its platform.")


def _appsignal(account: AppSignal, app: Any) -> Finding:
    try:
        means, full = appsignal.fetch(account, app.tasks)
    except appsignal.Unavailable as cause:
        fix = "Check APP_ID, TOKEN and URL in QROT['APPSIGNAL']."
        return fault(f"AppSignal gave no durations: {cause}.", fix)
    text = f"AppSignal has durations for {len(means)} tasks{', a full page' * full}."
    if means and not full:
        return ok(text)
    return warning(text, "Try another TIMEFRAME, or name tasks in TASK_DURATIONS.")
