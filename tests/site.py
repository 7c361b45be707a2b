"""A real deployment in a folder: workers, beat and commands, each in its own process."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from functools import cache
from os import environ
from pathlib import Path
from tempfile import TemporaryDirectory

from celery import Celery, signals

from celery_qrot import stamp

from .servers import Process, free_port, listening, wait_for

ROOT = Path(__file__).parent.parent
CELERY = ["-m", "celery", "-A", "tests.jobs"]
WITHOUT_THE_APP = {"INSTALLED_APPS": [], "MIDDLEWARE": [], "ROOT_URLCONF": None}
signals.before_task_publish.connect(stamp.add, weak=False)


def sqlite(path):
    return {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path)}}


@cache
def migrated_database():
    folder = TemporaryDirectory()
    Site(folder.name, "memory://", migrated=False).manage("migrate", check=True)
    return folder


class Site(ExitStack):
    def __init__(self, folder, broker, qrot=None, every=0.5, migrated=True, **settings):
        super().__init__()
        self.folder = Path(folder)
        self.database = self.folder / "db.sqlite3"
        self.log = self.folder / "tasks.log"
        self.log.touch()
        self.sent = []
        self.settings = {
            "DATABASES": sqlite(self.database),
            "CELERY_BROKER_URL": broker,
            "CELERY_BEAT_SCHEDULE": {"qrot": {"task": "celery_qrot.scale", "schedule": every}},
            **({"QROT": qrot} if qrot else {}),
            **settings,
        }
        if migrated:
            shutil.copy(Path(migrated_database().name) / "db.sqlite3", self.database)
        self.app = Celery(set_as_current=False, fixups=[])
        self.app.conf.update(
            {k[7:].lower(): v for k, v in self.settings.items() if k.startswith("CELERY_")}
        )
        self.callback(self.app.close)

    def env(self, **settings):
        return {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            "C_FORCE_ROOT": "1",
            "TEST_LOG": str(self.log),
            "TEST_SETTINGS": json.dumps({**self.settings, **settings}),
        }

    def customised(self, code):
        """The environment for a process that runs this code first."""
        (self.folder / "sitecustomize.py").write_text(code)
        return {"PYTHONPATH": f"{self.folder}:{ROOT}"}

    def start(self, label, *command, env=None, prefix=(), **settings):
        log = self.folder / f"{label}-{uuid.uuid4().hex[:4]}.log"
        env = {**self.env(**settings), **(env or {})}
        return self.enter_context(
            Process([*prefix, sys.executable, *command], log, env, cwd=self.folder)
        )

    def worker(self, *options, name="w", wait=True, **more):
        quick = ["--without-mingle", "--without-gossip", "--without-heartbeat", "-l", "info"]
        worker = self.start(name, *CELERY, "worker", "-n", f"{name}@test", *quick, *options, **more)
        return worker.until(lambda: "ready." in worker.output) if wait else worker

    def beat(self, *options, **more):
        schedule = ["-s", uuid.uuid4().hex, "-l", "info"]
        return self.start("beat", *CELERY, "beat", *schedule, *options, **more)

    def web(self):
        address = f"127.0.0.1:{(port := free_port())}"
        server = self.start("web", "-m", "tests.manage", "runserver", "--noreload", address)
        server.until(lambda: listening(port))
        return address

    def manage(self, *arguments, check=False, env=None, **settings):
        result = subprocess.run(
            [sys.executable, "-m", "tests.manage", *map(str, arguments)],
            env={**environ, **self.env(**settings), **(env or {})},
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def tick(self, *options, **settings):
        return json.loads(
            self.manage("qrot_scale", "--json", *options, check=True, **settings).stdout
        )["pools"]

    def send(self, count, seconds, task="short", padding=None, **options):
        with self.app.producer_or_acquire() as producer:
            for _ in range(count):
                due = time.time() + options.get("countdown", 0)
                sent = self.app.send_task(
                    task, (seconds, due, padding), producer=producer, **options
                )
                self.sent.append(sent.id)
        return self.sent[-count:]

    def events(self, kind):
        lines = self.log.read_text().split("\n")[:-1]
        return [line.split()[1:] for line in lines if line.startswith(kind)]

    def finish(self, seconds=120):
        """Wait for all that was sent, and check that each task ran exactly once."""
        wait_for(lambda: len(self.events("end")) >= len(self.sent), seconds, every=0.2)
        assert Counter(event[0] for event in self.events("start")) == Counter(self.sent)

    def late_share(self, target, ids=None):
        ids = set(ids or self.sent)
        return sum(
            float(event[1]) > target for event in self.events("start") if event[0] in ids
        ) / len(ids)

    def waits(self, ids=None):
        ids = set(ids or self.sent)
        return sorted(float(event[1]) for event in self.events("start") if event[0] in ids)

    def running(self):
        return len(self.events("start")) - len(self.events("end"))

    def steered(self, *options, **more):
        """A worker and beat, once the worker has shrunk to rest."""
        self.beat()
        worker = self.worker(*options, **more)
        self.until(lambda status: status["workers"] and status["current"] == 1)
        return worker

    def grant(self, allowance, floor=1, lease=600):
        arguments = {"max": allowance, "min": floor, "lease": lease, "owner": "test"}
        assert self.app.control.broadcast("autoscale", arguments, reply=True, limit=1, timeout=30)

    def query(self, sql, *parameters):
        with closing(sqlite3.connect(self.database, timeout=30)) as database, database:
            return database.execute(sql, parameters).fetchall()

    def status(self, pool="celery"):
        rows = self.query("select status from celery_qrot_pool where name = ?", pool)
        return json.loads(rows[0][0] or "{}") if rows else {}

    def until(self, condition, pool="celery", seconds=60):
        """The first status from now on that meets the condition."""
        since = time.time()

        def met():
            status = self.status(pool)
            return status.get("at", 0) > since and condition(status) and status

        try:
            return wait_for(met, seconds)
        except AssertionError as error:
            raise AssertionError(f"Last status: {self.status(pool)}") from error

    def ticks(self, count, pool="celery"):
        return [self.until(bool, pool) for _ in range(count)]

    def pin(self, size, pool="celery"):
        sql = "update celery_qrot_pool set pinned_size = ?, pinned_until = ? where name = ?"
        self.query(sql, size, time.time() + 3600 if size else 0, pool)

    def pause(self, pool="celery"):
        self.query("update celery_qrot_pool set paused = true where name = ?", pool)

    def report(self, pool="celery"):
        return json.loads(self.manage("qrot_report", "--json", check=True).stdout)["pools"][pool]

    def stats(self, name="w"):
        with self.app.connection() as fresh:
            inspect = self.app.control.inspect([f"{name}@test"], timeout=5, connection=fresh)
            return wait_for(inspect.stats)[f"{name}@test"]


def size_becomes(worker, size, seconds=60):
    """By the process table, not by anything that the worker says."""
    wait_for(lambda: len(worker.children()) == size, seconds)


def peak_size(workers, until, seconds=120):
    sizes = [0]
    wait_for(lambda: sizes.append(sum(len(w.children()) for w in workers)) or until(), seconds)
    return max(sizes)
