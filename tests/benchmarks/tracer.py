"""Ten always-busy processes under two counters, and what tracing and scraping cost."""

import random
import time
import timeit
from itertools import pairwise

import requests
from matplotlib.figure import Figure
from prometheus_client import Counter
from prometheus_client.parser import text_string_to_metric_families

from celery_qrot.metrics import trace
from celery_qrot.metrics.worker import WorkerMetrics

from ..servers import free_port, wait_for
from ..site import ROOT
from .stage import site_on_redis, timed

PERIOD, SCRAPES = 1.0, 60
# The duration histogram's sum is raised only when a task ends.
COUNTERS = {
    "counted when a task ends": "qrot_task_duration_seconds_sum",
    "counted while it runs": "qrot_task_worked_seconds_total",
}


def busy_rates(longest):
    port, rng, readings = free_port(), random.Random(longest), []
    with site_on_redis({"WORKER_METRICS_PORT": port}) as site:
        site.worker("-c", "10")
        for _ in range(30 * SCRAPES // longest + 50):
            site.send(1, rng.uniform(0, longest * PERIOD))
        wait_for(lambda: len(site.events("start")) >= 10)
        for _ in range(SCRAPES):
            time.sleep(PERIOD)
            page, now = requests.get(f"http://127.0.0.1:{port}/metrics").text, time.monotonic()
            samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
            readings.append((now, {sample.name: sample.value for sample in samples}))
    return {
        label: [
            (b.get(name, 0) - a.get(name, 0)) / (t1 - t0) for (t0, a), (t1, b) in pairwise(readings)
        ]
        for label, name in COUNTERS.items()
    }


def costs():
    counter, port = Counter("worked", "Seconds.", registry=None), free_port()
    names = {"trace": trace, "counter": counter}
    each = min(timeit.repeat("with trace(counter): pass", globals=names, number=100_000)) * 10
    metrics = WorkerMetrics(int, int)
    metrics.serve("127.0.0.1", port)
    for task in map(str, range(1000)):
        metrics.started(task, "celery", 1)
        metrics.finished(task, "celery", 1, "success")
        metrics.started(task, "celery", 1)
    slowest = max(timed(lambda: requests.get(f"http://127.0.0.1:{port}"))[0] for _ in range(10))
    print(f"A trace: {each:.1f} µs. Slowest scrape of 1,000 task names: {slowest * 1000:.0f} ms")


def main():
    costs()
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for longest, axes in zip((1, 15, 30), figure.subplots(1, 3, sharey=True), strict=True):
        for (label, rates), colour in zip(
            busy_rates(longest).items(), ("#d98324", "#1f6f9f"), strict=True
        ):
            print(f"Up to {longest:2} periods, {label}: {min(rates):.2f} to {max(rates):.2f}")
            axes.plot(rates, label=label, color=colour)
        axes.set(title=f"Tasks of up to {longest * PERIOD:.0f} s", xlabel="Scrape, one a second")
    figure.axes[0].set_ylabel("Busy processes (really 10)")
    figure.axes[0].legend()
    figure.savefig(ROOT / "docs/images/tracer.png", dpi=90)


if __name__ == "__main__":
    main()
