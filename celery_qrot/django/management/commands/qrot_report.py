import time
from typing import Any

from django.core.management import CommandError, CommandParser

from ....text import printable, span
from ...history.report import report
from ...templatetags.qrot import moment, recommendation, savings, wait
from ..output import Printing, positive, stored_pools

MOST_ROWS = 20


class Command(Printing):
    help = "Shows waits, late tasks and their causes, savings, and what to change."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--pool", help="Only this pool.")
        parser.add_argument("--hours", type=positive, default=24, help="How far back. Default: 24.")
        parser.add_argument("--json", action="store_true")

    def handle(self, *_: Any, pool: str | None, hours: float, **options: Any) -> None:
        start = time.time() - hours * 3600
        pools = [each for each in stored_pools() if pool in (None, each[0].name)]
        if pool and not pools:
            raise CommandError(f"No pool is named {pool!r}. The status command lists the pools.")
        reports = {row.name: report(row, status, start) for row, status in pools}
        if options["json"]:
            self.print_json("pools", reports)
        elif not reports:
            self.stdout.write("No tick has run yet.")
        for name, each in () if options["json"] else reports.items():
            self._print(name, each)

    def _print(self, name: str, pool: dict[str, Any]) -> None:
        self.stdout.write(
            f"{printable(name)}, since {moment(pool['since'], '%Y-%m-%d %H:%M %Z')}: "
            f"{pool['started']:,} tasks started, {pool['late']:,} late. "
            f"Waits: p50 {wait(pool['p50_wait'])}, p95 {wait(pool['p95_wait'])}.\n"
            f"{savings(pool)}\n{recommendation(pool)}\n\n"
        )
        worst = sorted(pool["tasks"].items(), key=lambda t: (-t[1]["late"], -t[1]["p95_wait"]))
        if worst:
            self.print_table(
                ["Task", "Started", "Late", "p50 wait", "p95 wait"],
                [
                    (
                        task,
                        f"{t['started']:,}",
                        f"{t['late']:,}",
                        span(t["p50_wait"]),
                        span(t["p95_wait"]),
                    )
                    for task, t in worst[:MOST_ROWS]
                ],
            )
        if pool["late_tasks"]:
            self.print_table(
                ["Started late at", "Task", "Tasks", "Longest wait", "Cause"],
                [
                    (
                        moment(t["at"], "%Y-%m-%d %H:%M"),
                        t["task"],
                        t["tasks"],
                        span(t["longest_wait"]),
                        t["cause"],
                    )
                    for t in pool["late_tasks"][:MOST_ROWS]
                ],
            )
