"""The planner against models of its peers, on generated workloads or a folder of traces."""

import argparse
from pathlib import Path
from statistics import fmean

from celery_qrot.simulation.policies import ON_TIME, Qrot
from celery_qrot.simulation.replay import Setup, replay
from celery_qrot.simulation.traces import read_trace

from . import peers, workloads

SETUPS = {"Processes": Setup(30, 5, 0.1), "Replicas": Setup(120, 15, 30)}


class Score:
    def __init__(self, policy, setup, traces):
        self.setting = getattr(policy, "keywords", "")
        self.results = {
            name: replay(jobs, policy(workloads.with_targets(setup, jobs)))
            for name, jobs in traces.items()
        }
        self.late = max(result.late_share for result in self.results.values())
        self.idle = fmean(result.cost_ratio - 1 for result in self.results.values())

    def print(self, name):
        print(f"  {name:18} late {self.late:6.1%}  idle {self.idle:6.3f}  {self.setting}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--traces", type=Path, help="A folder of CSV traces.")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    if options.traces:
        traces = {path.stem: read_trace(path) for path in sorted(options.traces.glob("*.csv"))}
    else:
        traces = workloads.generate(options.seed)
    for title, setup in SETUPS.items():
        print(title)
        (ours := Score(Qrot, setup, traces)).print("celery-qrot")
        for name, result in ours.results.items():
            minutes = (traces[name][-1].enqueued_at - traces[name][0].enqueued_at) / 60
            print(
                f"    {name:16} late {result.late_share:6.1%}  idle {result.cost_ratio - 1:6.3f}  "
                f"median wait {result.median_share_of_target:.2f} of the target  "
                f"{result.changes / minutes:.2f} changes a minute"
            )
        for name, policies in {} if options.no_peers else peers.settings(setup).items():
            scores = [Score(policy, setup, traces) for policy in policies]
            scores[0].print(name)
            if scores[1:]:  # The least idle that is on time; failing that, the least late.
                min(scores, key=lambda s: (max(s.late, ON_TIME), s.idle)).print(f"{name}, best")


if __name__ == "__main__":
    main()
