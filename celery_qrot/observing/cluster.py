"""All that a tick asks of the outside world. The simulator has a model of it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from ..brokers import Queues
from ..brokers.control import Command, Control, has_control
from ..brokers.link import Link
from ..planning.backlog import Lane, Message
from ..planning.foresight import Calendar
from ..worker.report import Project
from . import routes
from .beat import BeatEntries
from .survey import Question, Survey, Surveyor


class App(NamedTuple):
    """What the Celery app's own configuration says."""

    project: Project
    default_queue: str
    known_queues: Collection[str] = ()
    tasks: Collection[str] = ()


class Reading(NamedTuple):
    lanes: Sequence[Lane] = ()
    abandoned: Mapping[str, Sequence[Message]] = {}
    hold_limits: Mapping[str, float] = {}


class Cluster(Protocol):
    @property
    def app(self) -> App: ...

    def survey(self, question: Question) -> Survey: ...

    def read(self, queues: Collection[str], unattended: Collection[str]) -> Reading: ...

    def send(self, commands: Iterable[Command]) -> None: ...

    def likely_mix(self, frequencies: Mapping[str, float], queue: str) -> Mapping[str, float]: ...

    def calendar(self, now: float) -> Calendar: ...

    def close(self) -> None: ...


class CeleryCluster:
    def __init__(self, app: Any, project: Project, beat: Any = None) -> None:
        self._app, self._project = app, project
        self._queues, self._control = Queues(app), Control(app)
        self._surveyor = Surveyor(self._control)
        self._entries = BeatEntries(beat)

    @cached_property
    def app(self) -> App:
        app = self._app
        return App(self._project, app.conf.task_default_queue, routes.known_queues(app), app.tasks)

    def survey(self, question: Question) -> Survey:
        def ask() -> Survey:
            if not has_control(self._app, self._control.connection):
                return Survey(possible=False, sees_running=self._queues.shows_running)
            return self._surveyor.survey(question)

        return _with_retry(self._control, ask)

    def read(self, queues: Collection[str], unattended: Collection[str]) -> Reading:
        def read() -> Reading:
            limits = {queue: self._queues.hold_limit(queue) for queue in queues}
            return Reading(self._queues.read(queues), self._queues.abandoned(unattended), limits)

        return _with_retry(self._queues, read)

    def send(self, commands: Iterable[Command]) -> None:
        for command in commands:
            self._control.tell(command)

    def likely_mix(self, frequencies: Mapping[str, float], queue: str) -> Mapping[str, float]:
        return routes.likely_mix(self._app, frequencies, queue)

    def calendar(self, now: float) -> Calendar:
        return Calendar(self._app.timezone, self._entries.due(now))

    def close(self) -> None:
        self._control.close()
        self._queues.close()


def _with_retry[T](link: Link, call: Callable[[], T]) -> T:
    """A connection that the broker has dropped fails once, so an old one gets a second try."""
    was_connected = link.connected
    try:
        return call()
    except Exception:
        link.close(politely=False)
        if not was_connected:
            raise
    return _with_retry(link, call)
