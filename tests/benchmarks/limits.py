"""Real workers at full cores, and against a service that serves ten at a time."""

import time

from redis import Redis

from ..site import WITHOUT_THE_APP, peak_size
from .stage import site_on_redis, timed


def cores(options, with_app):
    with site_on_redis(every=5) as site:
        settings = {"env": {"TEST_TIME_LIMIT": "5"}, **({} if with_app else WITHOUT_THE_APP)}
        worker = (site.steered if with_app else site.worker)(*options, **settings)
        site.send(100, 0.5, "compute")

        def killed():
            return worker.output.count("Hard time limit")

        seconds, peak = timed(
            lambda: peak_size([worker], lambda: len(site.events("end")) + killed() >= 100)
        )
        who = "with the app" if with_app else "stock"
        print(
            f"{' '.join(options)}, {who}: {seconds:.1f} s, peak {peak}, {killed()} killed",
            flush=True,
        )


def service():
    with site_on_redis(every=5) as site:
        client = Redis.from_url(site.app.conf.broker_url)
        client.rpush("tokens", *range(10))
        worker = site.steered("--autoscale=48,1")
        site.send(15_000, 0.3, "calling")

        def follow(title, seconds, best):
            sizes = []
            for _ in range(seconds // 5):
                before = len(site.events("end"))
                time.sleep(5)
                rate = (len(site.events("end")) - before) / 5
                sizes.append(f"{len(worker.children())} ({rate / best:.0%})")
            print(f"{title}, each 5 s, with the share of the best throughput:", *sizes, flush=True)

        follow("Ten at a time", 45, 10 / 0.3)
        client.rpush("tokens", *range(20))
        follow("Thirty", 50, 30 / 0.3)
        client.rpush("tokens", *range(100))
        client.set("slowness", 3)
        follow("No limit, three times slower", 50, 48 / 0.9)


if __name__ == "__main__":
    cores(["-c", "2"], False)
    cores(["--autoscale=32,1"], False)
    cores(["--autoscale=32,1"], True)
    service()
