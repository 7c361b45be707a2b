"""Asking the workers."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..brokers.control import Control
from ..text import printable
from ..worker.report import COMMAND, WIRE, Report

logger = logging.getLogger(__name__)

ASK_AGAIN_AFTER = 60  # A worker without the plugin logs an error for each question.


class Question(NamedTuple):
    pages_seen: Mapping[str, int] = {}  # By boot id: the last page of tallies that we counted.
    waits: Mapping[str, float] = {}  # By queue: the longest that its tasks can have waited.


@dataclass(frozen=True)
class Survey:
    possible: bool = True
    reports: Sequence[Report] = ()
    without_plugin: Sequence[str] = ()
    sees_running: bool = True
    error: str = ""


class Surveyor:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._without_plugin: dict[str, float] = {}
        self._answered: list[str] = []

    def survey(self, question: Question) -> Survey:
        now = time.monotonic()
        ignored = {name: until for name, until in self._without_plugin.items() if until > now}
        reports = []
        for name, reply in self._control.ask(COMMAND, question._asdict(), self._answered, ignored):
            try:
                reports.append(WIRE.validate_python(reply))
            except ValidationError as error:
                if f"KeyError('{COMMAND}')" in (cause := _cause(reply, error)):
                    ignored[name] = now + ASK_AGAIN_AFTER
                else:
                    _complain_once(printable(name), cause)
        self._answered, self._without_plugin = [report.node for report in reports], ignored
        return Survey(True, sorted(_tell_apart(reports), key=lambda r: r.name), [*ignored])


def _cause(reply: Any, error: ValidationError) -> str:
    if isinstance(reply, dict) and "error" in reply:
        return printable(str(reply["error"]))
    first = error.errors()[0]
    return printable(f"{'.'.join(map(str, first['loc']))}: {first['msg']}")


@lru_cache(256)
def _complain_once(worker: str, cause: str) -> None:
    logger.warning("%s counts as silent: its report cannot be read (%s).", worker, cause)


def _tell_apart(reports: list[Report]) -> Iterable[Report]:
    """A command reaches every worker of its name, and only newer ones check their boot id."""
    names = Counter(report.name for report in reports)
    outdated = {report.name for report in reports if report.protocol < 2}
    for report in reports:
        if names[report.name] > 1:
            report = replace(report, name=f"{report.name} ({report.boot})")
            if report.node in outdated:
                why, size = "another worker has the same name", report.size
                report = replace(report, floor=size, ceiling=size, fixed_because=why)
        yield report
