from typing import Any

from django.core.management import BaseCommand, CommandError

from ....text import printable
from ...doctor import Level, examine
from ..output import celery_app


class Command(BaseCommand):
    help = "Probes the live set-up and names the fix for each fault."
    requires_system_checks = []  # Bad settings are one of its findings.

    def handle(self, *_: Any, **options: Any) -> None:
        styles = {
            Level.OK: self.style.SUCCESS,
            Level.WARNING: self.style.WARNING,
            Level.FAULT: self.style.ERROR,
        }
        faults = 0
        for level, text, fix in examine(celery_app()):
            self.stdout.write(f"{styles[level](level.value.ljust(7))} {printable(text, 1000)}")
            if fix:
                self.stdout.write(f"        Fix: {printable(fix, 1000)}")
            faults += level is Level.FAULT
        if faults:
            raise CommandError(f"{faults} fault{'s' * (faults > 1)} found.")
