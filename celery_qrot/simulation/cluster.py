"""The model as a tick sees it: workers' reports, queue readings, commands and a platform."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

from ..brokers.control import Command
from ..observing.cluster import App, Reading
from ..observing.survey import Question, Survey
from ..planning.backlog import Lane, Message
from ..planning.durations import histogram
from ..planning.foresight import Calendar
from ..planning.rules import Rule
from ..planning.sizing import Grant
from ..scalers import ReplicaScaler
from ..worker.report import PROTOCOL, HeldTasks, Machine, Project, Report, RunningTask, Tally
from .model import Model, Worker

SAMPLED = 200  # Messages of each queue. A real tick reads more.
WEEKS = 2800 * 7 * 86400  # Moves a trace that counts from zero to a time that a clock could show.
DEFAULT_QUEUE = "celery"


class ModelCluster:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._offset = WEEKS if model.now < 1e9 else 0
        self._names = {queue: queue or DEFAULT_QUEUE for queue in model.queues}
        self.queues = sorted(set(self._names.values()))
        self.app = App(Project(), self.queues[0], self.queues)

    def clock(self) -> float:
        return self._model.now + self._offset

    def survey(self, question: Question) -> Survey:
        return Survey(True, [self._report(worker) for worker in self._model.workers if worker.up])

    def read(self, queues: Collection[str], unattended: Collection[str]) -> Reading:
        model, lanes = self._model, []
        for queue, line in model.queues.items():
            taken, model.taken[queue] = model.taken[queue], 0
            if line and model.setup.broker == "redis":
                every = math.ceil(len(line) / SAMPLED)
                sample = {
                    number * every: Message(job.task, job.enqueued_at + self._offset, returned=True)
                    for number, job in enumerate(islice(line, 0, None, every))
                }
                lanes.append(Lane(self._names[queue], len(line), 0, max(0, taken), sample))
            elif line:
                lanes.append(Lane(self._names[queue], len(line)))
        return Reading(lanes)

    def send(self, commands: Iterable[Command]) -> None:
        model = self._model
        workers = {worker.name: worker for worker in model.workers}
        for name, arguments, nodes in commands:
            for worker in filter(None, map(workers.get, nodes)):
                if name == "qrot_drain":
                    model.drain(worker, bool(arguments["lease"]))
                else:
                    keys = ("min", "max", "limit", "others_have_room")
                    model.steer(worker, Grant(*(arguments[key] for key in keys)))
        model.deliver()

    def likely_mix(self, frequencies: Mapping[str, float], queue: str) -> Mapping[str, float]:
        return frequencies if len(self.queues) == 1 else {}

    def calendar(self, now: float) -> Calendar:
        return Calendar(self._model.setup.zone)

    def close(self) -> None:
        """There is no connection."""

    def _report(self, worker: Worker) -> Report:
        now, names, setup = self._model.now, self._names, self._model.setup
        held = Counter((j.task, j.queue, round(now - j.enqueued_at)) for j, _ in worker.held)
        busy = len(worker.running)
        machine = Machine()
        if worker.cores_full:
            cause = Rule.CORES if worker.most < worker.grant.limit and busy >= worker.most else None
            machine = Machine(setup.cores, max(1.0, busy / setup.cores), 0, cause, worker.most)
        return Report(
            protocol=PROTOCOL,
            name=worker.name,
            boot=worker.name,
            replica=worker.name,
            clock=self.clock(),
            uptime=now - worker.ready_at,
            pool_type="prefork",
            queues=self.queues,
            size=worker.size,
            live=worker.size,
            floor=1,
            ceiling=worker.ceiling,
            allowance=worker.grant.allowance,
            limit=worker.grant.limit,
            startup=setup.startup,
            machine=machine,
            gives_back=True,
            steered_by="model",
            draining=worker.draining,
            drained=worker.draining and not busy,
            running=[
                RunningTask(job.task, names[job.queue], now - at)
                for job, at in worker.running.values()
            ],
            held=[HeldTasks(task, names[q], jobs, age) for (task, q, age), jobs in held.items()],
            tallies=self._tallies(worker),
        )

    def _tallies(self, worker: Worker) -> list[Tally]:
        worker.pace = len(worker.finished) / self._model.setup.interval
        if not (worker.received or worker.started or worker.finished):
            return []
        received = Counter([(job.task, job.queue) for job in worker.received])
        started = Counter([(job.task, job.queue) for job in worker.started])
        runs = defaultdict(list)
        for job, seconds in worker.finished:
            runs[job.task, job.queue].append((seconds, 1.0))
        worker.received, worker.started, worker.finished = [], [], []
        return [
            Tally(
                key[0], self._names[key[1]], received[key], started[key], runs=histogram(runs[key])
            )
            for key in {**received, **started, **runs}
        ]


class ModelPlatform(ReplicaScaler):
    def __init__(self, model: Model) -> None:
        self._model = model

    def count(self) -> int:
        return len(self._model.workers)

    def unstarted(self) -> int:
        return sum(not worker.up for worker in self._model.workers)

    def scale(self, count: int, leaving: Sequence[str]) -> None:
        model = self._model
        for worker in [worker for worker in model.workers if worker.name in leaving]:
            model.stop_replica(worker)
        while len(model.workers) > count:
            model.stop_replica(model.workers[-1])  # The last to be asked for has not started.
        while len(model.workers) < count:
            model.launch_replica()
