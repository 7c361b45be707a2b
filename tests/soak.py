"""Twenty minutes of load and random faults. Run with `tox -e soak`.

Celery itself can lose or repeat a task whose worker or broker is stopped, so the load is let
drain before those faults. Then any loss or repeat would be ours.
"""

import os
import random
import signal
import sqlite3
import statistics
import time
from collections import Counter
from contextlib import closing, contextmanager

import psutil
import pytest
from redis import Redis

from .servers import wait_for
from .site import WITHOUT_THE_APP

SECONDS = int(os.environ.get("TEST_SOAK_SECONDS", 1200))
TASKS_A_SECOND = 84
FAULTY = {"BACKEND": "tests.platform.Faulty", "OPTIONS": {"fault": "raises", "token": "x1"}}
POOLS = {"celery": {}, "broken": {"QUEUES": ["junk"], "MAX_CONCURRENCY": 2, "SCALER": FAULTY}}


class Soak:
    def __init__(self, site, redis):
        self.site, self.redis, self.rng = site, redis, random.Random(1)
        self.client = Redis.from_url(redis.url)
        self.worker, self.beat = site.worker("--autoscale=12,1", name="lasting"), site.beat()
        self.victim = site.worker("-c", "8", name="victim")

    def load(self, seconds):
        for _ in range(seconds):
            due = time.monotonic() + 1
            self.site.send(self.rng.choice([20, 60, 120, 400]), self.rng.choice([0, 0.01, 0.05]))
            self.site.send(self.rng.choice([0, 0, 0, 3]), 2, "long")
            time.sleep(max(0, due - time.monotonic()))

    @contextmanager
    def frozen(self, process):
        process.signal(signal.SIGSTOP)
        yield
        process.signal(signal.SIGCONT)

    def ticks_stop(self):
        with self.frozen(self.beat):
            self.load(35)

    def second_beat(self):
        with self.site.beat():
            self.load(10)
            self.site.manage("qrot_scale")

    def broker_hangs(self):
        self.load(2)
        with self.frozen(self.redis.process):
            time.sleep(7)

    def broker_restarts(self):
        self.site.finish()
        self.client.save()
        self.redis.process.kill()
        self.redis.start()
        self.site.until(lambda status: len(status["workers"]) == 2)

    def database_locked(self):
        with closing(sqlite3.connect(self.site.database, timeout=30)) as database:
            database.execute("begin exclusive")
            self.load(12)

    def worker_frozen(self):
        with self.frozen(self.victim):
            self.load(10)

    def worker_restarted(self):
        self.site.finish()
        self.victim.signal(self.rng.choice([signal.SIGKILL, signal.SIGTERM]))
        self.victim.popen.wait()
        self.victim.kill()
        self.victim = self.site.worker("-c", "8", name="victim")

    def stranger(self):
        with self.site.worker("-c", "1", "-Q", "none", name="stock", **WITHOUT_THE_APP):
            self.load(5)

    def garbage(self):
        self.client.lpush("junk", self.rng.randbytes(500_000), b"[" * 9999)
        self.load(3)

    def footprint(self):
        """Taken at rest, so that readings compare."""
        self.site.finish()
        self.site.until(lambda s: s["current"] == len(s["workers"]) == 2 and not s["running"])
        readings = {"keys": len(self.client.keys()), "connections": len(self.client.client_list())}
        for name in ("beat", "worker"):
            process = psutil.Process(getattr(self, name).pid)
            readings[f"{name} MB"] = process.memory_info().rss / 1e6
            readings[f"{name} threads"] = process.num_threads()
            readings[f"{name} files"] = process.num_fds()
        return readings


FAULTS = [
    "ticks_stop", "second_beat", "broker_hangs", "broker_restarts", "database_locked",
    "worker_frozen", "worker_restarted", "stranger", "garbage",
]  # fmt: skip


@pytest.mark.timeout(SECONDS + 900)
def test_no_task_is_lost_or_repeated_and_nothing_piles_up(deploy, redis):
    soak = Soak(deploy({"TARGET_WAIT": 5, "POOLS": POOLS}, every=1), redis)
    wait_for(soak.site.status)
    soak.load(12)
    connections_when_new = soak.footprint()["connections"]
    end, readings, caused = time.monotonic() + SECONDS, [], Counter()
    while time.monotonic() < end or len(soak.site.sent) < TASKS_A_SECOND * SECONDS:
        for fault in soak.rng.sample(FAULTS, len(FAULTS)):
            soak.load(12)
            getattr(soak, fault)()
            caused[fault] += 1
        readings.append(soak.footprint())
        print(readings[-1], flush=True)
    shrinks = soak.site.query("select count(*) from celery_qrot_decision where desired < current")
    print(f"{len(soak.site.sent):,} tasks, {caused.total()} faults, {shrinks[0][0]} shrinks")
    # A restart of the broker drops idle connections, so a round's count depends on its order.
    assert max(each.pop("connections") for each in readings) <= connections_when_new
    # A stock worker, too, keeps one dead socket open after each restart of the broker.
    readings[0]["worker files"] += caused["broker_restarts"] - 1
    for name, first in readings[0].items():
        last = statistics.fmean(each[name] for each in readings[-2:])
        assert last <= (first * 1.1 if name.endswith("MB") else first + 3), name
