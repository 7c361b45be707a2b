"""The real controller and store, with made-up workers, queues and time."""

import time
from dataclasses import replace

from celery_qrot.background import Inline
from celery_qrot.config import Config, parse
from celery_qrot.controller import Controller
from celery_qrot.durations.estimates import DurationEstimates
from celery_qrot.observing.cluster import App, Reading
from celery_qrot.observing.survey import Survey
from celery_qrot.planning.backlog import Lane, Message
from celery_qrot.planning.foresight import Calendar
from celery_qrot.recording.notices import Notifier
from celery_qrot.recording.store import FallibleStore
from celery_qrot.scalers import ReplicaScaler
from celery_qrot.scalers.replicas import Replicas
from celery_qrot.tick import Tick
from celery_qrot.worker.report import Project, Report, RunningTask


def report(name="w", queues=("celery",), ceiling=32, busy=0, **more):
    usual = {"size": 1, "live": 1, "floor": 1, "allowance": 1, "uptime": 100, "replica": name}
    running = [RunningTask("long", queues[0], 60)] * busy
    fixed = {"protocol": 2, "clock": 0, "pool_type": "prefork", "ceiling": ceiling}
    return Report(name, name, queues=list(queues), **{**fixed, **usual, "running": running, **more})


class Platform(ReplicaScaler):
    def __init__(self, count=0):
        self.replicas, self.stopped = count, []

    def count(self):
        return self.replicas

    def scale(self, count, leaving):
        self.replicas = count
        self.stopped += leaving


class Rig:
    """It is also the cluster. Its workers obey commands, and are drained as soon as idle."""

    app = App(Project(), "celery", ["celery"])

    def __init__(self, *workers, platform=None, pool=None, **qrot):
        if platform:
            scaled = {"MIN_CONCURRENCY": 0, "MAX_CONCURRENCY": 100, "SCALER": {"BACKEND": "rig"}}
            qrot["POOLS"] = {"celery": {**scaled, **(pool or {})}, **qrot.get("POOLS", {})}
        self.config, self.platform = parse(qrot, Config), platform
        self.workers, self.silent, self.lanes = list(workers), set(), {}
        self.now, self.failure, self.hold_limits, self.sent = time.time(), None, {}, []
        self.restart()

    def restart(self, **options):
        from celery_qrot.django.store import DatabaseStore

        if before := getattr(self, "controller", None):
            before.close()
        self.controller = self.another(DatabaseStore(self.config), **options)

    def another(self, store, dry_run=False, owner="rig"):
        scalers = {"celery": Replicas(lambda: self.platform, Inline(""))} if self.platform else {}
        estimates = DurationEstimates(self.config)
        tick = Tick(
            self.config, self, scalers, estimates, owner, dry_run=dry_run, clock=lambda: self.now
        )
        notifier = Notifier(self.config.alert_webhook)
        return Controller(tick, FallibleStore(store, 60, Inline("")), notifier, looking=dry_run)

    def tick(self, count=1, pool="celery", gap=5):
        for _ in range(count):
            self.now += gap
            self.statuses = self.controller.tick()
            assert not self.controller.store.error
        return self.statuses.get(pool)

    def queue(self, length, task="short", queue="celery", waited=0, **facts):
        sample = {0: Message(task, self.now - waited, returned=True, **facts)} if task else {}
        self.lanes[queue] = Lane(queue, length, sample=sample)

    def survey(self, question):
        if self.failure:
            raise self.failure
        reports = [replace(w, drained=w.draining and not w.running) for w in self.workers]
        for worker in self.workers:
            worker.tallies = ()
        return Survey(True, [each for each in reports if each.name not in self.silent])

    def read(self, queues, unattended):
        if self.failure:
            raise self.failure
        return Reading([self.lanes[q] for q in queues if q in self.lanes], {}, self.hold_limits)

    def send(self, commands):
        for command in commands:
            self.sent.append(command)
            given = command.arguments
            for worker in (each for each in self.workers if each.node in command.nodes):
                if command.name == "qrot_drain":
                    worker.draining = bool(given["lease"])
                else:
                    worker.allowance, worker.limit = given["max"], given.get("limit", given["max"])
                    worker.steered_by = given["owner"]

    def likely_mix(self, frequencies, queue):
        return frequencies

    def calendar(self, now):
        return Calendar()

    def close(self):
        pass
