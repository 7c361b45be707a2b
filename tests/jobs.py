"""The Celery app that tests run. Its tasks log each start and end, so tests need not trust ours."""

import os
import signal
import time

from celery import Celery

app = Celery("tests")
app.config_from_object("django.conf:settings", namespace="CELERY")


def log(*words):
    with open(os.environ["TEST_LOG"], "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def work(self, seconds, due=0, padding=None):
    log("start", self.request.id, time.time() - due, self.request.hostname, os.getpid())
    time.sleep(seconds)
    log("end", self.request.id)


for name in ("short", "long", "other"):
    app.task(name=name, bind=True)(work)
app.task(name="limited", bind=True, rate_limit="2/s")(work)
app.task(name="overrun", bind=True, time_limit=1)(work)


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
