"""What the app costs no-op tasks, in alternating runs with and without it."""

import statistics

from celery import signals
from redis import Redis

from celery_qrot import stamp

from ..servers import wait_for
from ..site import WITHOUT_THE_APP
from .stage import site_on_redis, timed

ROUNDS, TASKS = 60, 1000
SAME_SIZE = {"POOLS": {"ours": {"QUEUES": ["ours"], "MIN_CONCURRENCY": 2}}}


def report(title, run):
    pairs = []
    for number in range(ROUNDS):
        seconds = {ours: run(ours) for ours in (number % 2, 1 - number % 2)}
        pairs.append((seconds[0], seconds[1]))
    costs = [1 - stock / ours for stock, ours in pairs]
    margin = 2.5 * statistics.stdev(costs) / ROUNDS**0.5  # 95%, for a median.
    each = statistics.median(stock for stock, _ in pairs) / TASKS * 1e6
    print(f"{title}: {statistics.median(costs):+.1%} ± {margin:.1%} of {each:.0f} µs a task")


def main():
    with site_on_redis(SAME_SIZE, every=5) as site:
        client = Redis.from_url(site.app.conf.broker_url)

        def publish(ours):
            signal = signals.before_task_publish
            signal.connect(stamp.add, weak=False) if ours else signal.disconnect(stamp.add)
            client.delete(queue := f"sent{int(ours)}")
            return timed(lambda: [site.app.send_task("noop", queue=queue) for _ in range(TASKS)])[0]

        report("Publishing", publish)
        for name, settings in (("stock", WITHOUT_THE_APP), ("ours", {})):
            site.worker("-c", "2", "-Q", name, "-l", "warning", name=name, wait=False, **settings)
        site.stats("stock")
        site.beat()
        site.until(lambda status: status["workers"], "ours")

        def execute(ours):
            client.copy(f"sent{int(ours)}", queue := "ours" if ours else "stock")
            return timed(lambda: wait_for(lambda: not client.llen(queue), every=0.004))[0]

        report("Executing", execute)


if __name__ == "__main__":
    main()
