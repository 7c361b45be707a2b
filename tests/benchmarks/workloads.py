"""Generated workloads, an hour long unless they say otherwise. Each takes a seeded generator."""

import math
import random
from dataclasses import replace

from celery_qrot.simulation.traces import Job

HOUR, DAY = 3600, 86400


def around(mean, sigma=0.5):
    return lambda rng, at: rng.lognormvariate(math.log(mean) - sigma**2 / 2, sigma)


def stream(rng, task, rate, duration, start=0, end=HOUR, queue="", shape=lambda at: 1):
    at = start
    while (at := at + rng.expovariate(rate)) < end:
        if rng.random() < shape(at):
            yield Job(at, task, duration(rng, at), queue)


def batch(rng, task, at, size, duration, queue=""):
    return [Job(at + rng.random(), task, duration(rng, at), queue) for _ in range(size)]


def steady(rng, end=HOUR):
    yield from stream(rng, "resize", 6, around(2.5), end=end)


def wave(rng, end=HOUR):
    yield from stream(
        rng, "resize", 10, around(3), end=end, shape=lambda at: 0.55 + 0.45 * math.sin(at / 170)
    )


def bursts(rng):
    yield from stream(rng, "mail", 3, around(0.3))
    for start in range(200, HOUR, 900):
        yield from batch(
            rng, "mail", start + rng.uniform(0, 500), rng.randint(2000, 7000), around(0.3)
        )


def mix_shift(rng, end=HOUR):
    for start in range(0, end, 1200):
        yield from stream(rng, "mail", 12, around(0.2), start, start + 600)
        yield from stream(rng, "report", 1, around(20), start + 600, start + 1200)


def long_jobs(rng):
    yield from stream(rng, "mail", 3, around(0.5))
    for start in range(100, HOUR, 900):
        yield from batch(rng, "export", start + rng.uniform(0, 400), 25, around(150, 0.3))


def heavy_tail(rng):
    yield from stream(rng, "crawl", 6, lambda rng, at: min(600, 0.7 * rng.paretovariate(1.4)))


def two_peaks(rng):
    hit, miss = around(0.2, 0.3), around(25, 0.3)
    yield from stream(
        rng, "render", 5, lambda rng, at: (miss if rng.random() < 0.1 else hit)(rng, at)
    )


def slowdown(rng):
    start, usual = rng.uniform(1000, 1500), around(1)
    yield from stream(
        rng, "call", 5, lambda rng, at: usual(rng, at) * (10 if start < at < start + 900 else 1)
    )


def on_the_hour(rng):
    yield from stream(rng, "mail", 4, around(0.6), end=3 * HOUR)
    for hour in range(3):
        yield from batch(rng, "digest", hour * HOUR + 60, 800, around(2))


def two_queues(rng):
    yield from stream(rng, "notify", 5, around(0.8), queue="urgent")
    for start in range(100, HOUR - 600, 900):
        yield from batch(rng, "index", start + rng.uniform(0, 300), 1200, around(3), "bulk")


def batches(rng, times, trickle=0.2, size=360):
    """A trickle, and a batch at each time, with a few seconds of jitter and a fifth in size."""
    yield from stream(rng, "mail", trickle, around(0.5), times[0] - 600, times[-1] + 600)
    for at in times:
        count = round(size * rng.uniform(0.8, 1.2))
        yield from batch(rng, "digest", at + rng.uniform(-3, 3), count, around(2.5))


def sparse(rng, days=4):
    """Jobs of 30 s that come in small groups, on busy days and quiet nights."""

    def daylight(at):
        return 0.03 + 0.97 * max(0, math.sin(at / DAY * 2 * math.pi))

    for first in stream(rng, "build", 0.1, around(30), end=days * DAY, shape=daylight):
        yield from batch(rng, "build", first.enqueued_at, rng.choice([1, 1, 1, 2, 3]), around(30))


SHAPES = [
    steady, wave, bursts, mix_shift, long_jobs,
    heavy_tail, two_peaks, slowdown, on_the_hour, two_queues,
]  # fmt: skip
TARGET_FACTORS = {"urgent": 1, "bulk": 10}


def with_targets(setup, jobs):
    queues = {job.queue for job in jobs} & TARGET_FACTORS.keys()
    return replace(setup, queue_targets={q: setup.target * TARGET_FACTORS[q] for q in queues})


def generate(seed):
    return {shape.__name__: sorted(shape(random.Random(seed))) for shape in SHAPES}
