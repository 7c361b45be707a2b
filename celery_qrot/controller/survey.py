"""Asking the workers."""

import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pydantic import ValidationError

from ..brokers import Broker
from ..worker.report import COMMAND, Report
from .state import PoolState

IGNORE_STRANGERS_FOR = 60  # Each question puts an error in their logs.


@dataclass
class Survey:
    possible: bool = True
    reports: list[Report] = field(default_factory=list)
    strangers: list[str] = field(default_factory=list)  # Workers that lack the app.
    sees_running: bool = True


class Surveyor:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._strangers: dict[str, float] = {}
        self._answered: set[str] = set()

    def survey(self, states: Collection[PoolState] = ()) -> Survey:
        if not self._broker.has_control:
            return Survey(possible=False, sees_running=self._broker.shows_running)
        now = time.time()
        self._strangers = {name: until for name, until in self._strangers.items() if until > now}
        pages = sorted((page, boot) for state in states for boot, (page, _) in state.pages.items())
        recent = [state for state in states if state.read_at and now - state.read_at < 600]
        arguments = {
            "pages_seen": {boot: page for page, boot in pages},
            "waits": {queue: wait for state in recent for queue, wait in state.waits.items()},
            "waits_age": max((now - (state.read_at or now) for state in recent), default=0.0),
        }
        reports = []
        for name, reply in self._broker.control.ask(
            COMMAND, arguments, self._answered, self._strangers
        ):
            try:
                reports.append(Report.model_validate(reply))
            except ValidationError:
                if isinstance(reply, dict) and COMMAND in str(reply.get("error")):
                    self._strangers[name] = now + IGNORE_STRANGERS_FOR
        self._answered = {report.name for report in reports}
        return Survey(True, sorted(_tell_apart(reports), key=lambda r: r.name), [*self._strangers])


def _tell_apart(reports: list[Report]) -> Iterable[Report]:
    """A command reaches every worker of its name, so namesakes are counted but left alone."""
    names = Counter(report.name for report in reports)
    for report in reports:
        if names[report.name] > 1:
            report.name += f" ({report.boot})"
            report.floor = report.ceiling = report.size
            report.fixed_because = "another worker has the same name"
        yield report
