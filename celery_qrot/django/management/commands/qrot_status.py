from typing import Any

from django.core.management import CommandParser

from ...settings import command
from ..output import Printing, stored_pools


class Command(Printing):
    help = "Shows the latest decision for each pool."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true")

    def handle(self, *_: Any, **options: Any) -> None:
        statuses = {pool.name: status for pool, status in stored_pools()}
        if statuses or options["json"]:
            self.print_statuses(statuses, options["json"])
        else:
            self.stdout.write(f"No tick has run yet. Start beat, or run `{command('doctor')}`.")
