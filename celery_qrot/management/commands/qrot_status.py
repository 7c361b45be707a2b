import time
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import DatabaseError

from ...history.status import current_pools, status_of
from ...text import describe
from ..output import Printing


class Command(Printing):
    help = "Shows the latest decision for each pool."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true")

    def handle(self, *_: Any, **options: Any) -> None:
        try:
            statuses = {pool.name: status_of(pool, time.time()) for pool in current_pools()}
        except DatabaseError as error:
            raise CommandError(f"{describe(error)}. Has `migrate` run?") from None
        if statuses or options["json"]:
            self.print_statuses(statuses, options["json"])
        else:
            self.stdout.write("No tick has run yet. Start beat, or run qrot_doctor.")
