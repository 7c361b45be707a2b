"""Real workers on Redis: against stock --autoscale, and against the simulator."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from celery_qrot.simulation.policies import Qrot
from celery_qrot.simulation.replay import Job, Setup, replay

from ..servers import wait_for
from ..site import WITHOUT_THE_APP, size_becomes
from .stage import site_on_redis, timed

SETUP = Setup(target=10, interval=1, maximum=32)
SECONDS = 70
LOAD = sorted(
    [Job(index / 3, "short", 0.2) for index in range(3 * SECONDS)]
    + [Job(5, "short", 0.2)] * 500
    + [Job(35, "long", 4)] * 24
)


def process_seconds(worker, stop):
    total, last = 0.0, time.monotonic()
    while not stop.wait(0.1):
        count, now = len(worker.children()), time.monotonic()
        total, last = total + count * (now - last), now
    return total


def run(with_qrot):
    with site_on_redis({"TARGET_WAIT": SETUP.target}, every=SETUP.interval) as site:
        worker = site.worker("--autoscale=32,1", **{} if with_qrot else WITHOUT_THE_APP)
        if with_qrot:
            site.beat()
            site.ticks(2)
        with ThreadPoolExecutor() as pool:
            paid, began = pool.submit(process_seconds, worker, stop := Event()), time.monotonic()
            try:
                for job in LOAD:
                    time.sleep(max(0, began + job.enqueued_at - time.monotonic()))
                    site.send(1, job.duration, job.task)
                site.finish()
            finally:
                stop.set()
        return site.late_share(SETUP.target), paid.result()


def busy_shrink():
    with site_on_redis() as site:
        worker = site.worker("-c", "6")
        site.send(100, 1)
        wait_for(lambda: len(site.events("start")) > 6)
        site.app.control.autoscale(2, 2)
        return timed(lambda: size_becomes(worker, 2))[0]


def main():
    work, model = sum(job.duration for job in LOAD), replay(LOAD, Qrot(SETUP))
    for name, (late, paid) in {
        "--autoscale=32,1": run(False),
        "celery-qrot": run(True),
        "its simulation": (model.late_share, model.slot_seconds),
    }.items():
        print(f"{name:17} late {late:.1%}  process-seconds {paid:6.0f}  idle {paid - work:6.0f}")
    print(f"A busy pool of 1 s tasks went from 6 to 2 in {busy_shrink():.1f} s")


if __name__ == "__main__":
    main()
