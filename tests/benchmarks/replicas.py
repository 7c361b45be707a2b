"""Real workers as slow replicas: against the simulator, and behind a beat entry that fans out."""

import argparse
import random
from dataclasses import replace

from celery_qrot.simulation.policies import Qrot
from celery_qrot.simulation.replay import replay
from celery_qrot.simulation.setup import Setup

from ..platform import Platform
from ..servers import wait_for
from ..settings import INSTALLED_APPS
from .live import play, watch
from .stage import site_on_redis
from .workloads import around, batch, stream

SCHEDULERS = {
    "default": [],
    "database": ["-S", "django"],
    "redbeat": ["-S", "redbeat.RedBeatScheduler"],
}


def load(seconds, bursts, size):
    rng = random.Random(1)
    jobs = [job for at in bursts for job in batch(rng, "short", at, size, around(1, 0.3))]
    return sorted([*jobs, *stream(rng, "short", 2, around(1, 0.3), end=seconds)])


def compare(title, site, jobs, paid, setup):
    model, waits = replay(Qrot(jobs, setup)), site.waits()
    print(
        f"{title}: slot-seconds live {paid:.0f}, model {model.slot_seconds:.0f}; "
        f"p95 wait live {waits[len(waits) * 95 // 100]:.1f} s, model {model.p95_wait:.1f} s",
        flush=True,
    )


def two_workers():
    setup, jobs = Setup(20, 2, 0.05, maximum=64, workers=2), load(120, (10, 70), 600)
    with site_on_redis({"TARGET_WAIT": setup.target}, every=setup.interval) as site:
        workers = [site.worker("--autoscale=32,1", name=name) for name in "ab"]
        site.beat()
        site.ticks(3)
        paid = play(site, jobs, lambda stop: watch(lambda: workers, stop)[0])
        compare("Two workers", site, jobs, paid, setup)


def on_replicas(site, delay):
    order = site.folder / "order.json"
    scaler = {"BACKEND": "tests.platform.Local", "OPTIONS": {"path": str(order)}}
    site.settings["QROT"]["POOLS"] = {"celery": {"MAX_CONCURRENCY": 40, "SCALER": scaler}}
    platform = site.enter_context(Platform(site, order, ["-c", 4], 1, delay))
    wait_for(lambda: platform.replicas and "ready." in platform.replicas["r0"].output)
    return platform


def four_slots():
    setup, jobs = Setup(60, 3, 10, maximum=40, replica_concurrency=4), load(240, (10, 130), 700)
    with site_on_redis({"TARGET_WAIT": setup.target}, every=setup.interval) as site:
        platform = on_replicas(site, delay=8)
        site.beat()
        site.ticks(3)

        def meter(stop):
            total = 0.0
            while not stop.wait(0.1):
                total += 0.4 * platform.count
            return total

        paid = play(site, jobs, meter)
        compare("Replicas", site, jobs, paid, replace(setup, startup=site.status()["startup"]))


def fan_out(scheduler):
    with site_on_redis({"TARGET_WAIT": 15}, every=2) as site:
        on_replicas(site, delay=25)
        entry = {"task": "fan_out", "args": [120, 1.5], "schedule": 120}
        site.settings["CELERY_BEAT_SCHEDULE"]["digest"] = entry
        if scheduler == "database":
            site.settings["INSTALLED_APPS"] = [*INSTALLED_APPS, "django_celery_beat"]
            site.manage("migrate", check=True)
        site.beat(*SCHEDULERS[scheduler])
        for run in range(5):
            wait_for(lambda: len(site.events("end")) >= 120 * (run + 1), 300, every=1)  # noqa: B023
            waits = [float(event[1]) for event in site.events("start")[120 * run :]]
            print(
                f"{scheduler}, run {run + 1}: {sum(w > 15 for w in waits)} of 120 late", flush=True
            )
        print(site.query("select reason from celery_qrot_decision where rule = 'forecast'")[-1][0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["workers", "slots", *SCHEDULERS])
    part = parser.parse_args().part
    for name, run in {"workers": two_workers, "slots": four_slots}.items():
        if part in (None, name):
            run()
    if part in (None, *SCHEDULERS):
        fan_out(part or "default")
