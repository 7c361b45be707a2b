import signal
import sys
import time
from contextlib import closing, suppress
from typing import Any

from django.core.management import CommandError, CommandParser

from ....controller import Controller
from ....text import describe, printable
from ...controller import controller_for
from ...settings import config
from ..output import Printing, celery_app, positive


class Command(Printing):
    help = "Runs one tick, for cron; or ticks in a loop, for those without beat."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--pool", help="Only this pool.")
        parser.add_argument("--dry-run", action="store_true", help="Decide, but resize nothing.")
        parser.add_argument("--every", type=positive, metavar="SECONDS", help="Tick until stopped.")
        parser.add_argument(
            "--json", action="store_true", help="Print one JSON line for each tick."
        )

    def handle(
        self, *_: Any, pool: str | None, dry_run: bool, every: float | None, **options: Any
    ) -> None:
        controller = controller_for(
            celery_app(), once=not every, interval=every, only=pool, dry_run=dry_run
        )
        with closing(controller):
            if every:
                with suppress(KeyboardInterrupt):
                    self._loop(controller, every, options["json"])
            else:
                self._once(controller, pool, options["json"])

    def _once(self, controller: Controller, pool: str | None, as_json: bool) -> None:
        statuses = controller.tick()
        if pool and not statuses:
            named = ", ".join([*config().pools, "those that the status command lists"])
            raise CommandError(f"No pool is named {pool!r}. Choose from {named}.")
        self.print_statuses(statuses, as_json)
        for name in controller.followed:
            self.stderr.write(f"Another process is scaling {printable(name)}; nothing was sent.")
        if errors := sorted({status.error for status in statuses.values()} - {""}):
            raise CommandError("; ".join(errors))
        if controller.store.error:
            raise CommandError(
                f"Nothing was recorded ({controller.store.error}). Has `migrate` run?"
            )

    def _loop(self, controller: Controller, every: float, as_json: bool) -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that the lease is handed over.
        while True:
            due = time.monotonic() + every
            try:
                statuses = controller.tick()
            except Exception as error:
                self.stderr.write(f"The tick failed ({describe(error)}); trying again.")
            else:
                if as_json:
                    self.print_statuses(statuses, as_json)
                else:
                    for name, status in statuses.items():
                        self.stdout.write(
                            f"{time.strftime('%X')} {printable(name)}: {status.reason}"
                        )
                self.stdout.flush()
            time.sleep(max(0.0, due - time.monotonic()))
