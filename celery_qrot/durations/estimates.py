"""Chooses the best source for each task's duration."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..config import Config
from ..planning.durations import Estimate, Point
from .appsignal import Mean

ENOUGH_RUNS = 20  # From here on, recordings beat AppSignal.
MOST_TASKS = 5000


class DurationEstimates:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.recorded: dict[str, Estimate] = {}  # Least recently run first.
        self.appsignal: Mapping[str, Mean] = {}
        self.unsaved: dict[str, float] = defaultdict(float)  # Seconds worked, by task.

    def learn(self, task: str, runs: Sequence[Point], failures: Sequence[Point] = ()) -> None:
        self.unsaved[task] += sum(seconds * count for seconds, count in (*runs, *failures))
        if failures:  # A quick failure says nothing of how long the task takes when it works.
            plausible = self.estimate(task).mean / 2
            runs = [*runs, *(point for point in failures if point[0] >= plausible)]
        if runs:
            self.recorded[task] = self.recorded.pop(task, Estimate()).learn(runs)
        if len(self.recorded) > MOST_TASKS:
            oldest = next(iter(self.recorded))
            del self.recorded[oldest]
            self.unsaved.pop(oldest, None)

    def estimate(self, task: str) -> Estimate:
        config, recorded = self._config, self.recorded.get(task)
        preferred = config.appsignal and config.appsignal.prefer
        if task in self.appsignal and (preferred or not recorded or recorded.runs < ENOUGH_RUNS):
            return Estimate.assumed(self.appsignal[task].seconds, "appsignal")
        if recorded:
            return recorded
        if task in config.task_durations:
            return Estimate.assumed(config.task_durations[task], "settings")
        return Estimate.assumed(config.default_duration, "default")

    def frequencies(self) -> dict[str, float]:
        """How often each task that we know of runs, relative to the others."""
        return {
            **dict.fromkeys(self._config.task_durations, 1.0),
            **{task: estimate.runs for task, estimate in self.recorded.items()},
            **{task: mean.runs for task, mean in self.appsignal.items()},
        }
