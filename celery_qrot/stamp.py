"""The publish time, which Celery's messages do not carry."""

import time
from typing import Any

HEADER = "qrot_published_at"
RETURNED = "qrot_returned"  # Set by a worker that gives a task back.


def add(headers: dict[str, Any] | None = None, **_: Any) -> None:
    if headers is not None:
        # Always overwritten: a retry copies the headers of the run before it.
        headers[HEADER] = time.time()


def read(headers: dict[str, Any]) -> float | None:
    value = headers.get(HEADER)
    return value if type(value) in (float, int) and 0 < value < 1e11 else None  # type: ignore[operator]


def was_returned(headers: dict[str, Any], delivery: dict[str, Any]) -> bool:
    """Whether a worker has held the message, so that it is older than its queue suggests."""
    return bool(headers.get(RETURNED) or headers.get("redelivered") or delivery.get("redelivered"))
