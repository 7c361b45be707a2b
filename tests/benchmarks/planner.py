"""The real tick against models of its peers, on generated workloads or a folder of traces."""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from celery_qrot.simulation.policies import Qrot
from celery_qrot.simulation.replay import ON_TIME, replay, smallest_static, static
from celery_qrot.simulation.setup import Setup
from celery_qrot.simulation.traces import read_trace

from . import peers, workloads

SETUPS = {"processes": Setup(30, 5, 0.1), "replicas": Setup(120, 15, 30, replica_concurrency=4)}
BACKLOGS = {"bursts", "azure-code", "on_the_hour", "two_queues"}  # Waiting is the point of these.


class Score:
    def __init__(self, run, setup, traces, setting=""):
        self.setting = setting
        self.results = {
            name: run(jobs, workloads.with_targets(setup, jobs)) for name, jobs in traces.items()
        }
        minutes = {
            n: (jobs[-1].enqueued_at - jobs[0].enqueued_at) / 60 for n, jobs in traces.items()
        }
        self.launches = {name: r.launches / minutes[name] for name, r in self.results.items()}
        self.late = max(result.late_share for result in self.results.values())
        self.idle = fmean(result.cost_ratio - 1 for result in self.results.values())

    def print(self, name, names=None):
        results = {name: self.results[name] for name in names or self.results}
        waits = (r.p95_wait for n, r in results.items() if names or n not in BACKLOGS)
        print(
            f"  {name:26} late {max(r.late_share for r in results.values()):6.1%}  "
            f"idle {fmean(r.cost_ratio - 1 for r in results.values()):6.3f}  "
            f"p95 {max(waits):6.2f} s  "
            f"peak {fmean(r.peak_concurrency for r in results.values()):4.0f}  "
            f"launches {fmean(self.launches[n] for n in results):5.1f}/min  {self.setting}",
            flush=True,
        )


def score(policy, setup, traces):
    def run(jobs, setup):
        return replay(policy(jobs, setup))

    return Score(run, setup, traces, getattr(policy, "setting", ""))


def best(scores):
    """The least idle that is on time; failing that, the least late."""
    return min(scores, key=lambda each: (max(each.late, ON_TIME), each.idle))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--traces", type=Path, help="A folder of CSV traces.")
    parser.add_argument("--only", choices=SETUPS)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    if options.traces:
        traces = {path.stem: read_trace(path) for path in sorted(options.traces.glob("*.csv"))}
    else:
        traces = workloads.generate(options.seed)
    for title, setup in SETUPS.items():
        if options.only not in (None, title):
            continue
        print(title.capitalize())
        for broker in ("redis", "rabbitmq"):
            (ours := score(Qrot, replace(setup, broker=broker), traces)).print(
                f"celery-qrot, {broker}"
            )
            for name in traces:
                ours.print(f"  {name}", [name])
        if options.no_peers:
            continue
        for name, policies in peers.settings(setup).items():
            scores = [score(policy, setup, traces) for policy in policies]
            scores[0].print(name)
            if scores[1:]:
                best(scores).print(f"{name}, tuned")
        each = Score(smallest_static, setup, traces)
        size = max(result.peak_concurrency for result in each.results.values())
        Score(lambda jobs, setup, size=size: static(jobs, setup, size), setup, traces).print(
            "Fixed"
        )
        each.print("Fixed, sized for each")


if __name__ == "__main__":
    main()
