"""Replicas that take twice the target to start, against the best peer for each workload."""

import argparse
import random
from dataclasses import replace
from itertools import accumulate
from unittest.mock import patch

from celery_qrot.simulation.policies import Qrot
from celery_qrot.simulation.replay import ON_TIME, replay, smallest_static
from celery_qrot.simulation.setup import Setup

from . import peers, workloads
from .workloads import DAY, HOUR, batches

SLOW = Setup(target=30, interval=5, startup=60, replica_concurrency=4)


def rhythms(rng):
    """The times of batches. Day 4 of the epoch is a Monday."""
    odd, start = rng.uniform(900, 2400), rng.uniform(1000, 5000)
    return {
        "twice an hour": [start + 1800 * n for n in range(16)],
        "an odd period": [start + odd * n for n in range(16)],
        "daily": [start + 9 * HOUR + DAY * n for n in range(6)],
        "on weekdays": [start + 9 * HOUR + DAY * n for n in (5, 6, 7, 8, 11, 12)],
    }


def late_after(policy, at):
    waits = [wait for job, wait in policy.model.waits if job.enqueued_at > at]
    return sum(wait > policy.setup.target for wait in waits) / len(waits)


def without_forecasts(jobs, setup):
    with patch("celery_qrot.planning.foresight.expected", lambda *_: []):
        return replay(Qrot(jobs, setup))


def compare(name, jobs, with_peers, since=0):
    line = f"{name:16}"
    for broker in ("redis", "rabbitmq"):
        result = replay(policy := Qrot(jobs, replace(SLOW, broker=broker)))
        line += f"  {broker}: late {late_after(policy, since):5.1%} paid {result.cost_ratio:6.2f}"
    rivals = {"Fixed": [smallest_static(jobs, SLOW)]}
    for peer, policies in peers.settings(SLOW).items() if with_peers else ():
        rivals[peer] = [replay(policy(jobs, SLOW)) for policy in policies]
    cost, peer = min(
        (result.cost_ratio, peer)
        for peer, results in rivals.items()
        for result in results
        if result.late_share <= ON_TIME
    )
    print(f"{line}  best on time: {peer} {cost:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=102)
    parser.add_argument("--no-peers", action="store_true", help="Only the fixed pool.")
    parser.add_argument("parts", nargs="*", default=["rhythms", "days", "loads", "random"])
    options = parser.parse_args()
    rng, with_peers = random.Random(options.seed), not options.no_peers
    for name, times in rhythms(rng).items():
        if ("days" if times[-1] > DAY else "rhythms") in options.parts:
            jobs = sorted(batches(rng, times, trickle=0.02 if times[-1] > DAY else 0.2))
            compare(name, jobs, with_peers, since=times[2] + 300)
    if "loads" in options.parts:
        for shape in (workloads.steady, workloads.wave, workloads.mix_shift):
            compare(shape.__name__, sorted(shape(rng, 4 * HOUR)), with_peers)
        compare("sparse", sorted(workloads.sparse(rng)), with_peers)
    if "random" in options.parts:
        for gap in (900, 3600):
            times = list(accumulate(rng.expovariate(1 / gap) + 1 for _ in range(60)))
            jobs = sorted(batches(rng, times))
            extra = replay(Qrot(jobs, SLOW)).cost_ratio / without_forecasts(jobs, SLOW).cost_ratio
            print(f"Bursts at random, {gap} s apart: {extra - 1:+.1%} for foresight", flush=True)


if __name__ == "__main__":
    main()
