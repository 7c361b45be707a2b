"""What a tick costs on a million messages, on huge messages, many pools and many workers."""

import json
import random
import resource
import subprocess
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit

from redis import Redis

from .. import servers
from ..stand_ins import StandIns
from .stage import set_up_django, site_on_redis, timed

MIX = {"quick": 0.05, "medium": 0.5, "slow": 2.0}


def template(site, client, **options):
    site.send(1, 0, "TASK", **options)
    return client.rpop("celery")


def million(site, client):
    """Like tasks come in runs, and one in a hundred is slow."""
    rng, message, work, length = random.Random(1), template(site, client), 0, 0
    while length < 1_000_000:
        [task] = rng.choices(list(MIX), [69, 30, 1])
        run = min(rng.randint(1, 200), 1_000_000 - length)
        named = message.replace(b"TASK", task.encode())
        client.lpush("celery", *(named + b" " * (index % 7) for index in range(run)))
        work, length = work + run * MIX[task], length + run
    site.send(1, 0, "quick")

    def decode_all():
        for start in range(0, length, 10_000):
            for raw in client.lrange("celery", start, start + 9999):
                json.loads(raw)

    print(f"  decoding them all: {timed(decode_all)[0]:.1f} s")
    return work


def megabyte_messages(site, client):
    message = template(site, client, padding="x" * 1_000_000).replace(b"TASK", b"medium")
    for _ in range(500):
        client.lpush("celery", message)
    return 500 * MIX["medium"]


def fifty_pools(site, client):
    message = template(site, client)
    for pool in range(50):
        names = (f"task{pool}.{index % 20}" for index in range(2000))
        client.lpush(f"q{pool}", *(message.replace(b"TASK", name.encode()) for name in names))
    return 50 * 2000


def measure(settings, work):
    """In a fresh process: first on empty queues, for the cost that is not the queues'."""
    set_up_django(settings)
    from celery_qrot.django.controller import controller_for

    from ..jobs import app

    with closing(controller_for(app, interval=5)) as controller:
        controller.tick()
        base = min(timed(controller.tick)[0] for _ in range(3))
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        Redis.from_url(settings["CELERY_BROKER_URL"]).swapdb(0, 1)
        for number in range(1, 7):
            seconds, statuses = timed(controller.tick)
            grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1000
            error = sum(status.backlog_seconds for status in statuses.values()) / work - 1
            print(
                f"  tick {number}: {base * 1000:.0f} + {(seconds - base) * 1000:.0f} ms, "
                f"+{grown:.0f} MB, work estimated {error:+.1%}"
            )


def hear(settings):
    """In a fresh process, so that the stand-ins have their own core."""
    set_up_django(settings)
    from celery_qrot.django.controller import controller_for

    from ..jobs import app

    with closing(controller_for(app, interval=5)) as controller:
        for _ in sys.stdin:
            seconds, statuses = timed(controller.tick)
            print(f"{statuses['celery'].current} in {seconds:.2f} s", flush=True)


def many_workers(count):
    with (
        site_on_redis() as site,
        StandIns(url := site.app.conf.broker_url, count) as workers,
        servers.Proxy(urlsplit(url).port, delay=0.005) as proxy,
    ):
        settings = {**site.settings, "CELERY_BROKER_URL": f"redis://127.0.0.1:{proxy.port}/0"}
        command = [sys.executable, "-m", __spec__.name, json.dumps([settings])]
        with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as ticker:

            def tick():
                time.sleep(1)
                ticker.stdin.write("\n")
                return ticker.stdout.readline().strip()

            ticks = [tick() for _ in range(6)]
            with workers.stalled():
                ticks += [f"stalled: {tick()}" for _ in range(2)]
            print(f"{count} workers, 5 ms away, heard:", "; ".join([*ticks, tick(), tick()]))


def forecasting():
    """Its share of a tick for 50 slow pools that each know of many surges."""
    from celery_qrot.planning import foresight
    from celery_qrot.simulation.policies import Qrot
    from celery_qrot.simulation.replay import replay

    from .foresight import SLOW
    from .workloads import batches

    replay(policy := Qrot(sorted(batches(random.Random(1), range(1000, 60_000, 400))), SLOW))
    plan, calendar = policy.last.planned, foresight.Calendar()
    state = plan.state.planner.foresight

    def once():
        learned = foresight.learn(state, plan.limits, plan.seen, plan.plan.arrived, calendar)
        foresight.propose(learned, plan.limits, plan.seen, calendar)

    print(
        f"Forecasting for 50 pools: {timed(lambda: [once() for _ in range(50)])[0] * 1000:.0f} ms"
    )


def main():
    forecasting()
    for count in (250, 500, 1000):
        many_workers(count)
    many = {f"p{number}": {"QUEUES": [f"q{number}"]} for number in range(50)}
    for fill, pools in ((million, {"p": {}}), (megabyte_messages, {"p": {}}), (fifty_pools, many)):
        print(fill.__name__, flush=True)
        with site_on_redis({"POOLS": pools, "TASK_DURATIONS": MIX}) as site:
            client = Redis.from_url(site.app.conf.broker_url)
            work = fill(site, client)
            client.swapdb(0, 1)
            arguments = json.dumps([site.settings, work])
            sys.stdout.flush()
            subprocess.run([sys.executable, "-m", __spec__.name, arguments], check=True)


if __name__ == "__main__":
    given = json.loads(sys.argv[1]) if sys.argv[1:] else []
    (main, hear, measure)[len(given)](*given)
