"""Telling people of incidents. Mail and webhooks can be slow, so a tick never waits for them."""

import html
import logging
import time
from collections.abc import Sequence
from queue import Full, Queue
from threading import Thread
from urllib.parse import urlsplit

import requests
from pydantic import SecretStr

from ..text import span
from .incidents import Incident

logger = logging.getLogger("celery_qrot.incidents")

IO_TIMEOUT = 10
RETRY_AFTER = (0, 2, 10, 60)
MOST_WAITING = 100
MOST_LINES = 20


class Notifier:
    def __init__(self, webhook: SecretStr | None) -> None:
        self._webhook = webhook
        self._waiting: Queue[Sequence[Incident]] = Queue(MOST_WAITING)
        self._thread = Thread(target=self._run, name="qrot-notices", daemon=True)

    def notify(self, incidents: Sequence[Incident]) -> None:
        if not incidents:
            return
        if not self._thread.is_alive():
            self._thread.start()
        try:
            self._waiting.put_nowait(incidents)
        except Full:
            logger.warning("Too many notices are waiting, so these are only in the admin.")

    def finish(self) -> None:
        """Before the process ends."""
        with self._waiting.all_tasks_done:
            self._waiting.all_tasks_done.wait_for(
                lambda: not self._waiting.unfinished_tasks, IO_TIMEOUT
            )

    def _run(self) -> None:
        while incidents := self._waiting.get():
            lines = [_line(incident) for incident in incidents]
            for incident, line in zip(incidents, lines, strict=True):
                logger.log(logging.WARNING if incident.closed_at else logging.ERROR, "%s", line)
            if self._webhook:
                more = [f"and {len(lines) - MOST_LINES} more"] * (len(lines) > MOST_LINES)
                _post(self._webhook.get_secret_value(), "\n".join(lines[:MOST_LINES] + more))
            self._waiting.task_done()


def _line(incident: Incident) -> str:
    if incident.closed_at is None:
        return f"Incident in pool {incident.pool}: {incident.summary}"
    lasted = span(incident.closed_at - incident.opened_at)
    return f"Resolved in pool {incident.pool}, after {lasted}: {incident.summary}"


def _post(url: str, text: str) -> None:
    """The URL is a secret, so errors are logged without their text."""
    hide = _Hide(urlsplit(url).path)
    logging.getLogger("urllib3.connectionpool").addFilter(hide)
    body = {"text": html.escape(text, quote=False), "mrkdwn": False}  # Slack's own escaping.
    cause = ""
    for delay in RETRY_AFTER:
        time.sleep(delay)
        try:
            status = requests.post(url, json=body, timeout=IO_TIMEOUT).status_code
            cause = f"HTTP {status}" * (status >= 300)
            if status < 500 and status != 429:
                break
        except requests.RequestException as error:
            cause = type(error).__name__
            if not isinstance(error, requests.ConnectionError):  # It may well have arrived.
                break
    logging.getLogger("urllib3.connectionpool").removeFilter(hide)
    if cause:
        logger.warning("ALERT_WEBHOOK may not have had a notice (%s).", cause)


class _Hide(logging.Filter):
    """urllib3 logs each request's path."""

    def filter(self, record: logging.LogRecord) -> bool:
        return self.name not in record.getMessage()
