"""What the commands share."""

import json
import time
from argparse import ArgumentTypeError
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from celery import current_app
from django.core.management import BaseCommand, CommandError
from django.db import DatabaseError
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...recording.status import Status
from ...text import describe, printable, span
from ..history.pools import current_pools
from ..models import Pool
from ..templatetags.qrot import ago


def positive(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise ArgumentTypeError("must be above zero")
    return float(text)


def celery_app() -> Any:
    app = current_app._get_current_object()
    if app.main == "default" and not app.conf.broker_url:
        raise CommandError("No Celery app is loaded. Import yours in your project's __init__.py.")
    return app


def stored_pools() -> list[tuple[Pool, Status]]:
    try:
        return current_pools(time.time())
    except DatabaseError as error:
        raise CommandError(f"{describe(error)}. Has `migrate` run?") from None


class Printing(BaseCommand):
    def print_json(self, key: str, values: Mapping[str, Any], **more: Any) -> None:
        self.stdout.write(json.dumps({key: values, **more}))

    def print_table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in headings:
            table.add_column(heading, overflow="fold")
        for row in rows:
            table.add_row(*(Text(printable(str(cell), 1000)) for cell in row))  # Never markup.
        terminal = self.stdout.isatty()
        console = Console(force_terminal=terminal, width=None if terminal else 240)
        with console.capture() as capture:
            console.print(table)
        self.stdout.write("\n".join(line.rstrip() for line in capture.get().splitlines()))

    def print_statuses(self, statuses: Mapping[str, Status], as_json: bool) -> None:
        if as_json:
            self.print_json("pools", {name: status.as_json() for name, status in statuses.items()})
            return
        self.print_table(
            ["Pool", "State", "Size", "Backlog", "Wait / target", "Last tick", "Reason"],
            [
                (
                    name,
                    ", ".join(s.states),
                    s.current if s.current == s.desired else f"{s.current} → {s.desired}",
                    f"{s.queued:,} ({span(s.backlog_seconds)})" if known else "unknown",
                    f"{span(s.oldest_wait)} / {span(s.target)}" if known else "unknown",
                    ago(s.age(time.time())) if s.at else "never",
                    s.reason,
                )
                for name, s in statuses.items()
                for known in [s.observed and s.state != "stale"]
            ],
        )
