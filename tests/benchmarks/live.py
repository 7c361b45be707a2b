"""Real workers, with the app and without it: waits, idle time, peak and forks."""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from threading import Event

from celery import chain

from celery_qrot.simulation.traces import Job

from .. import servers
from ..servers import wait_for
from ..site import WITHOUT_THE_APP
from .stage import site_on_redis, timed

SECONDS = 70
LATE_ACKS = {"CELERY_TASK_ACKS_LATE": True, "CELERY_WORKER_PREFETCH_MULTIPLIER": 1}
BURSTS = sorted(
    [Job(index / 3, "short", 0.2) for index in range(3 * SECONDS)]
    + [Job(5, "short", 0.2)] * 500
    + [Job(35, "long", 4)] * 24
)


def light_load():
    """About one short task a second, with a few of 3 s and 14 s among them."""
    rng = random.Random(1)
    short = [Job(rng.uniform(0, SECONDS), "short", rng.uniform(0.05, 0.4)) for _ in range(SECONDS)]
    longer = [
        Job(rng.uniform(0, SECONDS - 14), "long", seconds) for seconds in (3, 3, 3, 3, 14, 14)
    ]
    return sorted(short + longer)


def watch(workers, stop):
    """By the process table: process-seconds, the peak, and forks."""
    total, peak, last = 0.0, 0, time.monotonic()
    seen = first = {child.pid for worker in workers() for child in worker.children()}
    while not stop.wait(0.1):
        pids, now = {child.pid for w in workers() for child in w.children()}, time.monotonic()
        total, peak, last, seen = (
            total + len(pids) * (now - last),
            max(peak, len(pids)),
            now,
            seen | pids,
        )
    return total, peak, len(seen - first)


def play(site, jobs, meter):
    with ThreadPoolExecutor() as pool:
        measured, began = pool.submit(meter, stop := Event()), time.monotonic()
        try:
            for job in jobs:
                time.sleep(max(0, began + job.enqueued_at - time.monotonic()))
                site.send(1, job.duration, job.task)
            site.finish(300)
        finally:
            stop.set()
    return measured.result()


def start(site, options, with_app):
    worker = site.worker(*options, **{} if with_app else WITHOUT_THE_APP)
    if with_app:
        site.beat()
        site.until(lambda status: status["current"] == 1)
    return worker


def run(title, jobs, options, with_app, target=30, every=5, **settings):
    with site_on_redis({"TARGET_WAIT": target}, every=every, **settings) as site:
        worker = start(site, options, with_app)
        paid, peak, forks = play(site, jobs, lambda stop: watch(lambda: [worker], stop))
        waits, idle = site.waits(), paid - sum(job.duration for job in jobs)
        return (
            f"{title:28} {'with the app' if with_app else 'stock':12}"
            f"  late {site.late_share(target):.1%}"
            f"  median {waits[len(waits) // 2] * 1000:5.0f} ms"
            f"  p95 {waits[len(waits) * 95 // 100] * 1000:5.0f} ms"
            + f"  idle {idle:5.0f} s  peak {peak:3}  forks {forks:3}"
            * bool(peak)
        )


def side_by_side(title, jobs, options, **settings):
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(run, title, jobs, options, with_app, **settings) for with_app in (0, 1)]
        print(*(each.result() for each in runs), sep="\n", flush=True)


def light():
    side_by_side("Light, Redis", light_load(), ["-c", "8"])


def modes():
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        rabbitmq = stack.enter_context(
            servers.rabbitmq(stack.enter_context(TemporaryDirectory()), 3)
        )
        for title, options, settings in (
            ("gevent", ["-P", "gevent"], {}),
            ("late acks", [], LATE_ACKS),
            ("no prefetch", ["--disable-prefetch"], {}),
        ):
            pool.submit(
                side_by_side, f"Light, {title}", light_load(), ["-c", "8", *options], **settings
            )
        pool.shutdown()
        for with_app in (False, True):
            print(run("Light, RabbitMQ", light_load(), ["-c", "8"], with_app, broker=rabbitmq))


def bursts():
    side_by_side("Bursts, --autoscale=32,1", BURSTS, ["--autoscale=32,1"], target=10, every=1)
    print(run("Bursts, -c 32", BURSTS, ["-c", "32"], False, target=10))


def batch():
    jobs = [Job(0, "short", 0.3)] * 7500
    print(
        run(
            "7,500 at once",
            [Job(0, "short", 0.3), *(j._replace(enqueued_at=8) for j in jobs)],
            ["--autoscale=200,1"],
            True,
        )
    )


def patterns():
    for with_app in (False, True):
        with site_on_redis(every=5, results=True) as site:
            start(site, ["-c", "8"], with_app)
            site.send(8, 1, "other")
            site.finish()
            waits, nap = site.waits(), site.app.signature("nap", [0.2], immutable=True)
            time.sleep(6)
            subtasks = timed(lambda: (site.send(1, 0.2, "parent"), site.finish()))[0]
            site.send(1, 30, "long")
            time.sleep(6)
            steps = timed(lambda: chain(nap.clone() for _ in range(10))().get(interval=0.01))[0]  # noqa: B023
            site.send(12, 0.1, expires=4)
            site.send(60, 1, expires=12)
            wait_for(lambda: len(site.events("start")) == len(site.sent), 20)
            print(
                f"{'With the app' if with_app else 'Stock':12}  eight at once start within "
                f"{waits[-1] * 1000:.0f} ms; subtasks {subtasks:.1f} s; chain {steps:.1f} s; "
                "none expired"
            )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (light, modes, patterns, bursts, batch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()
