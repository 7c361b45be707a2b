"""The publish time, which Celery's messages do not carry."""

import time
from typing import Any

HEADER = "qrot_published_at"


def add(headers: dict[str, Any] | None = None, **_: Any) -> None:
    if headers is not None:
        # Always overwritten: a retry copies the headers of the run before it.
        headers[HEADER] = time.time()


def read(headers: dict[str, Any]) -> float | None:
    value = headers.get(HEADER)
    return value if type(value) in (float, int) and 0 < value < 1e11 else None  # type: ignore[operator]
