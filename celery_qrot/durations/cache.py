"""Keeps AppSignal's means fresh without making a tick wait."""

import logging
from collections.abc import Container
from concurrent.futures import Future, wait
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from ..background import Background
from ..config import AppSignal
from . import appsignal

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 600
RETRY_SECONDS = 120


class Cached(BaseModel):
    source: str = ""
    means: dict[str, appsignal.Mean] = {}
    next_try: float = 0.0
    problem: str = ""


class AppSignalCache:
    def __init__(self, conf: AppSignal, tasks: Container[str] = ()) -> None:
        self._conf, self._tasks = conf, tasks
        self._source = f"{conf.app_id} {conf.api} {conf.timeframe}"
        self._background = Background("appsignal")
        self._request: Future[tuple[dict[str, appsignal.Mean], bool]] | None = None
        self.cached = Cached(source=self._source)
        self.unsaved = False

    def adopt(self, text: str) -> None:
        with suppress(ValidationError):  # It is fetched again.
            stored = Cached.model_validate_json(text)
            if stored.source == self._source and stored.next_try > self.cached.next_try:
                self.cached = stored

    def refresh(self, now: float, wait_for: float) -> None:
        if not self._request and now >= self.cached.next_try:
            self._request = self._background.start(lambda: appsignal.fetch(self._conf, self._tasks))
            self._update(now + RETRY_SECONDS, self.cached.problem)
            if wait_for and not wait([self._request], wait_for).done:
                self._update(now + RETRY_SECONDS, "AppSignal is slow to answer.")
        if self._request and self._request.done():
            request, self._request = self._request, None
            self._receive(request, now)

    def _receive(self, request: Future[tuple[dict[str, appsignal.Mean], bool]], now: float) -> None:
        if error := request.exception():
            cause = error if isinstance(error, appsignal.Unavailable) else type(error).__name__
            self._update(now + RETRY_SECONDS, f"AppSignal gave no durations: {cause}.")
            return
        means, full = request.result()
        self.cached.means = {**self.cached.means, **means} if full or not means else means
        problem = "AppSignal sent a full page of rows, so some tasks may be missing from it."
        self._update(now + REFRESH_SECONDS, problem if full else "")

    def _update(self, next_try: float, problem: str) -> None:
        if problem and problem != self.cached.problem:
            logger.warning("%s Earlier values and recordings are used.", problem)
        self.cached.next_try, self.cached.problem, self.unsaved = next_try, problem, True
