"""The Celery app that tests run. Its tasks log each start and end, so tests need not trust ours."""

import logging.handlers
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from functools import cache

from celery import Celery, signals
from redis import Redis

app = Celery("tests")
app.config_from_object("django.conf:settings", namespace="CELERY")


def log(*words):
    with open(os.environ["TEST_LOG"], "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def logged(name, **options):
    """Makes a task of `body(seconds, padding)`, as `Site.send` sends it."""

    def register(body):
        def work(self, seconds, due=0, padding=None):
            log("start", self.request.id, time.time() - due, self.request.hostname, os.getpid())
            body(seconds, padding)
            log("end", self.request.id)

        return app.task(name=name, bind=True, **options)(work)

    return register


def sleep(seconds, _):
    time.sleep(seconds)


for name in ("short", "long", "other"):
    logged(name)(sleep)
logged("limited", rate_limit="2/s")(sleep)
logged("rare", rate_limit="4/m")(sleep)
logged("overrun", time_limit=1)(sleep)


@logged("compute", time_limit=float(os.environ.get("TEST_TIME_LIMIT", 60)))
def compute(seconds, _):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


@logged("parent")
def parent(seconds, _):
    for _ in range(3):
        nap.delay(seconds).get(disable_sync_subtasks=False, interval=0.01)


@app.task(name="fan_out")
def fan_out(count, seconds):
    for _ in range(count):
        app.send_task("short", (seconds, time.time()))


@app.task(name="nap")
def nap(seconds):
    time.sleep(seconds)


@cache
def load_once():
    log("load")
    time.sleep(3)


@logged("loading")
def loading(seconds, _):
    load_once()
    time.sleep(seconds)


@logged("threaded")
def threaded(seconds, later):
    threading.Thread(target=lambda: (time.sleep(later), log("thread")), daemon=False).start()
    time.sleep(seconds)


@logged("spawning")
def spawning(seconds, later):
    subprocess.Popen(f"sleep {later}; echo helper >> $TEST_LOG", shell=True)
    time.sleep(seconds)


@logged("locking")
def locking(seconds, _):
    kept.append(multiprocessing.RLock())  # As tqdm does.
    time.sleep(seconds)


@logged("sharing")
def sharing(seconds, _):
    from multiprocessing.shared_memory import SharedMemory

    log("shared", SharedMemory(create=True, size=1).name)
    time.sleep(seconds)


@cache
def buffered_log():
    rows = logging.FileHandler(os.environ["TEST_LOG"])
    logger = logging.Logger("rows")
    logger.addHandler(logging.handlers.MemoryHandler(1000, target=rows))
    return logger


@logged("buffering")
def buffering(seconds, _):
    buffered_log().warning("row")
    time.sleep(seconds)


@logged("counting")
def counting(seconds, _):
    counter().inc()
    time.sleep(seconds)


@cache
def counter():
    from prometheus_client import Counter

    return Counter("runs", "Runs.")


kept = []


@logged("hungry")
def hungry(seconds, megabytes):
    kept[:] = kept or [b"x" * megabytes * 2**20]
    time.sleep(seconds)


@logged("calling")
def calling(seconds, _):
    """Calls a service that serves as many at a time as there are tokens in a list."""
    service = redis()
    service.blpop("tokens")
    time.sleep(seconds * float(service.get("slowness") or 1))
    service.rpush("tokens", 1)


@cache
def redis():
    return Redis.from_url(app.conf.broker_url)


@logged("querying")
def querying(seconds, url):
    connection(url).execute("select pg_sleep(%s)", [seconds])


@cache
def connection(url):
    import psycopg

    return psycopg.connect(url, autocommit=True)


class Buffering(app.Task):
    """Like celery-batches: it takes tasks outside Celery's own strategy, and acts on many."""

    def Strategy(self, task, app, consumer):
        buffer = []

        def take(message, *_):
            buffer.append(message)
            if len(buffer) == 50:
                log("flush")

        return take


if os.environ.get("TEST_BATCHES"):
    app.task(name="batched", base=Buffering)(sleep)


@signals.worker_process_init.connect
def set_up_child(**_):
    time.sleep(float(os.environ.get("TEST_INIT_SECONDS", 0)))
    if os.environ.get("TEST_HELPER"):
        log("resident", subprocess.Popen(["sleep", "600"]).pid)


@signals.worker_process_shutdown.connect
def tear_down_child(**_):
    if os.environ.get("TEST_SHUTDOWN_BLOCKS"):
        log("blocked")
        if os.environ["TEST_SHUTDOWN_BLOCKS"] == "with files closed":  # As a dying process is.
            os.closerange(3, 1024)
        threading.Event().wait()


@app.task(name="noop")
def noop():
    pass


@app.task(name="fail")
def fail(seconds):
    time.sleep(seconds)
    raise ValueError


@app.task(name="die")
def die(seconds):
    time.sleep(seconds)
    os.kill(os.getpid(), signal.SIGKILL)


@app.task(name="again", bind=True)
def again(self):
    if not self.request.retries:
        raise self.retry(countdown=0)
