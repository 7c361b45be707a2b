"""Writing without getting in the site's way."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import DatabaseError, OperationalError, connections, router, transaction

from ..models import Pool

RETRY_FOR, RETRY_EVERY = 1.5, 0.005


def write[T](call: Callable[[], T]) -> T:
    """Runs it in one transaction.

    On SQLite, a writer that waits for its lock makes each transaction that has read, and now
    wants to write, fail at once. So we take the whole lock or nothing, and try again.
    """
    connection, deadline = connections[router.db_for_write(Pool)], time.monotonic() + RETRY_FOR
    while True:
        try:
            with _without_waiting(connection), transaction.atomic(connection.alias):
                return call()
        except OperationalError as error:
            if "is locked" not in str(error) or time.monotonic() > deadline:
                raise
        time.sleep(RETRY_EVERY)


def is_locked() -> bool:
    """Whether something else keeps the pools from being written."""
    features = connections[router.db_for_write(Pool)].features
    pools = Pool.objects.select_for_update(nowait=features.has_select_for_update_nowait)
    try:
        write(lambda: list(pools.values_list("pk")))
    except DatabaseError:
        return True
    return False


@contextmanager
def _without_waiting(connection: Any) -> Iterator[None]:
    if connection.vendor != "sqlite":
        yield
        return
    connection.ensure_connection()
    mode, [timeout] = connection.transaction_mode, _pragma(connection, "busy_timeout")
    connection.transaction_mode = "EXCLUSIVE"
    _pragma(connection, "busy_timeout = 0")
    try:
        yield
    finally:
        connection.transaction_mode = mode
        _pragma(connection, f"busy_timeout = {timeout}")


def _pragma(connection: Any, statement: str) -> Any:
    return connection.connection.execute(f"pragma {statement}").fetchone()
