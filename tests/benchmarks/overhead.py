"""What the app costs no-op tasks, in short alternating runs with and without it."""

import os
import statistics
import time

from celery import signals
from redis import Redis

from celery_qrot import stamp

from ..site import WITHOUT_THE_APP, size_becomes
from .stage import site_on_redis, timed

DEPLOYMENTS = 8  # Two starts of the same worker differ by about as much as we measure.
ROUNDS, TASKS = 50, 150
SAME_SIZE = {"POOLS": {"ours": {"QUEUES": ["ours"], "MIN_CONCURRENCY": 2}}}


def cost(run):
    """The median share of throughput lost, and the stock time for one task."""
    rounds = []
    for number in range(ROUNDS):
        order = ("stock", "ours") if number % 2 else ("ours", "stock")
        rounds.append({side: run(side) for side in order})
    lost = statistics.median(1 - seconds["stock"] / seconds["ours"] for seconds in rounds)
    return lost, statistics.median(seconds["stock"] for seconds in rounds) / TASKS


def deployment():
    with site_on_redis(SAME_SIZE, every=5) as site:
        client = Redis.from_url(site.app.conf.broker_url)

        @site.app.task(name="noop", shared=False, lazy=False)
        def noop():
            pass

        def publish(side):
            signal = signals.before_task_publish
            signal.connect(stamp.add, weak=False) if side == "ours" else signal.disconnect(
                stamp.add
            )
            client.delete(queue := f"for-{side}")
            return timed(lambda: [noop.apply_async(queue=queue) for _ in range(TASKS)])[0]

        def execute(side):
            client.copy(f"for-{side}", side)
            began = time.perf_counter()
            while left := client.llen(side):
                time.sleep(left * 0.0002)  # Seldom at first, and often near the end.
            return time.perf_counter() - began

        publishing = cost(publish)
        workers = [
            site.worker("-c", "2", "-Q", side, "-l", "warning", name=side, wait=False, **settings)
            for side, settings in (("stock", WITHOUT_THE_APP), ("ours", {}))
        ]
        for worker in workers:
            size_becomes(worker, 2)
        site.beat()
        site.until(lambda status: status["workers"], "ours")
        for worker in workers:  # The main process is the bottleneck, and gets a core to itself.
            os.sched_setaffinity(worker.pid, {1})
        return publishing, cost(execute)


def main():
    os.sched_setaffinity(0, {0})
    results = zip(*(deployment() for _ in range(DEPLOYMENTS)), strict=True)
    for title, costs in zip(("Publishing", "Executing"), results, strict=True):
        lost, each = zip(*costs, strict=True)
        margin = 2.4 * statistics.stdev(lost) / DEPLOYMENTS**0.5  # 95%.
        print(
            f"{title}: {statistics.mean(lost):.1%} ± {margin:.1%} "
            f"of {statistics.mean(each) * 1e6:.0f} µs a task"
        )


if __name__ == "__main__":
    main()
