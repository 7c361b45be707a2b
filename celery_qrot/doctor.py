"""Probes of the live set-up. They change nothing."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from django.apps import apps
from django.db import Error, connections, router
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Sum

from . import checks
from .background import result_by
from .brokers import Broker
from .conf import AppSignal, Config, config
from .controller.grouping import Group, group
from .controller.survey import Survey, Surveyor
from .controller.turn import Platform
from .durations import appsignal
from .history.status import Status, current_pools, status_of
from .models import Pool, Sample
from .text import describe, span
from .worker.report import Report

TASK = "celery_qrot.scale"
CLOCK_SKEW = 5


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
    conf = config()
    yield (database := _database())
    if database.level is Level.OK:
        yield from _ticks(app)
    try:
        with closing(Broker(app)) as broker:
            yield from _broker(app, conf, broker)
    except Exception as error:
        yield fault(
            f"The broker cannot be read ({describe(error)}).", "Start it, or correct broker_url."
        )
    yield from _scalers(conf)
    if conf.appsignal:
        yield _appsignal(conf.appsignal)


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


def _ticks(app: Any) -> Findings:
    now = time.time()
    pools = [(pool, status_of(pool, now)) for pool in current_pools() if pool.ticked_at]
    if _has_beat_entry(app):
        yield ok("Beat has the entry.")
    elif all(status.state == "stale" for _, status in pools):  # Otherwise cron or RedBeat ticks.
        entry = f'{{"qrot": {{"task": "{TASK}", "schedule": 5.0}}}}'
        yield fault(f"No beat entry runs {TASK}.", f"Set CELERY_BEAT_SCHEDULE = {entry}.")
    start = "Start `celery beat`, or `manage.py qrot_scale --every 5`."
    if not pools:
        yield fault("No tick has run yet.", start)
    for pool, status in pools:
        last = f"Pool {pool.name} last ticked {span(status.age(now))} ago."
        yield fault(last, start) if status.state == "stale" else ok(last)
        yield from _bounds(pool, status, now)


def _bounds(pool: Pool, status: Status, now: float) -> Findings:
    if (reaction := status.interval + status.startup) > status.target:
        yield warning(
            f"Pool {pool.name} needs {span(reaction)} to react, more than its target.",
            "Tick more often, raise TARGET_WAIT, or keep spare slots with MIN_CONCURRENCY.",
        )
    samples = Sample.objects.filter(pool=pool, at__gt=now - 3600)
    hour = samples.aggregate(work=Sum("arrived_work"), time=Sum("seconds"))
    load = hour["work"] / hour["time"] if (hour["time"] or 0) > 300 else 0
    if status.maximum and (needed := max(status.formula, round(load))) > status.maximum:
        yield fault(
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


def _broker(app: Any, conf: Config, broker: Broker) -> Findings:
    asked_at = time.time()
    survey = Surveyor(broker).survey()
    answered_at = time.time()
    groups = group(conf, survey.reports, {}, app.conf.task_default_queue, asked_at)
    waiting = {lane.queue for lane in broker.read(_known_queues(app, groups)) if lane.length}
    yield ok("The broker can be read.")
    for name in survey.strangers:
        yield fault(
            f"Worker {name} lacks the plugin.",
            "Add celery_qrot to its INSTALLED_APPS, and restart it.",
        )
    for report in survey.reports:
        skew = max(asked_at - report.clock, report.clock - answered_at)
        yield from _worker(report, skew, groups)
    for each in groups:
        yield from _pool(each, survey)
    served = {queue for report in survey.reports for queue in report.queues}
    served.update(queue for each in groups if each.settings.scaler for queue in each.queues)
    for queue in sorted(waiting - served) if survey.possible else ():
        yield fault(
            f"Queue {queue} has tasks but no worker.",
            f"Start a worker with `-Q {queue}`, or route its tasks elsewhere.",
        )


def _known_queues(app: Any, groups: Sequence[Group]) -> set[str]:
    routes = app.conf.task_routes if isinstance(app.conf.task_routes, dict) else {}
    named = [
        *(route.get("queue") if isinstance(route, dict) else route for route in routes.values()),
        *(getattr(task, "queue", None) for task in app.tasks.values()),
        *(queue for each in groups for queue in each.queues),
    ]
    return {*app.amqp.queues, *(name for name in named if isinstance(name, str))}


def _worker(report: Report, skew: float, groups: Sequence[Group]) -> Findings:
    name = f"Worker {report.name}"
    own = next((each for each in groups if report in each.members), None)
    if not own:
        text = f"{name} is in no pool, so it is never resized."
        yield warning(text, f"To scale it, add a pool whose QUEUES are {report.queues}.")
    elif report.fixed_because and not own.settings.scaler:
        fix = "Use prefork or gevent, Celery's own autoscaler and a unique name; or a SCALER."
        yield fault(f"{name} is left alone: {report.fixed_because}.", fix)
    else:
        yield ok(f"{name} has {report.size} of {report.floor} to {report.ceiling} slots.")
    if not report.prefetch_multiplier:
        yield fault(
            f"{name} has unlimited prefetch, so other workers cannot help it.",
            "Set worker_prefetch_multiplier to 1 or more.",
        )
    elif own and report.prefetch_multiplier > 1 and (own.settings.scaler or len(own.members) > 1):
        conf = config()
        if any(task.age > conf.target_for(task.queue) for task in report.running):
            yield warning(
                f"{name} prefetches behind tasks that outlast the target.",
                "Set worker_prefetch_multiplier to 1.",
            )
    if skew > CLOCK_SKEW:
        yield fault(
            f"{name} has a clock that is {span(skew)} off this host's.",
            "Synchronise the clocks with NTP.",
        )


def _pool(each: Group, survey: Survey) -> Findings:
    name, settings = f"Pool {each.name}", each.settings
    if settings.scaler:
        if not survey.possible and not settings.replica_concurrency:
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
    elif not each.members:
        yield fault(
            f"{name} has no workers.",
            f"Start one with `-Q {','.join(each.queues)}`: exactly those queues.",
        )
    elif (most := sum(worker.ceiling for worker in each.members)) < settings.min_concurrency:
        yield fault(
            f"{name} has MIN_CONCURRENCY above the {most} that its workers allow.",
            "Raise the workers' -c or --autoscale, or lower it.",
        )


def _scalers(conf: Config) -> Findings:
    for name, pool in conf.pools.items():
        if pool.scaler:
            platform = Platform(pool.scaler)
            try:
                result_by(platform.start(lambda scaler: scaler.count()), time.monotonic() + 20)
            except Exception as error:
                yield fault(
                    f"Pool {name}: {platform.explain(error)}.",
                    "Check its OPTIONS, credentials and permissions.",
                )
            else:
                yield ok(f"Pool {name} can reach its platform.")


def _appsignal(settings: AppSignal) -> Finding:
    try:
        means, full = appsignal.fetch(settings)
    except appsignal.Unavailable as cause:
        fix = "Check APP_ID, TOKEN and URL in QROT['APPSIGNAL']."
        return fault(f"AppSignal gave no durations: {cause}.", fix)
    text = f"AppSignal has durations for {len(means)} tasks{', a full page' * full}."
    if means and not full:
        return ok(text)
    return warning(text, "Try another TIMEFRAME, or name tasks in TASK_DURATIONS.")
