"""`celery -A app qrot …`. Celery imports this for every command, so Django is imported late."""

from typing import Any

import click

COMMANDS = {
    "scale": "Run one tick, or tick in a loop.",
    "status": "Show the latest decision for each pool.",
    "doctor": "Probe the set-up and name the fix for each fault.",
    "simulate": "Replay a trace or a pool's history.",
    "report": "Show waits, late tasks and savings.",
}


@click.group()
def qrot() -> None:
    """Autoscaling by celery-qrot."""


@qrot.command()
@click.option("--port", default=8765, show_default=True, help="0 picks a free one.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.pass_obj
def dashboard(celery: Any, host: str, port: int) -> None:
    """Serve the admin pages and the pools' metrics."""
    if not _set_up(celery.app):
        raise click.ClickException("In a Django project, these pages are in your own admin.")
    from .django.dashboard import serve

    try:
        serve(host, port)
    except OSError as error:
        raise click.ClickException(
            f"Cannot listen on {host}:{port} ({error}). Try --port."
        ) from None


def _add(name: str, summary: str) -> None:
    @qrot.command(
        name, help=summary, add_help_option=False, context_settings={"ignore_unknown_options": True}
    )
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    @click.pass_obj
    def command(celery: Any, arguments: tuple[str, ...]) -> None:
        from django.core.management import load_command_class

        _set_up(celery.app)
        management = load_command_class("celery_qrot.django", f"qrot_{name}")
        management.run_from_argv(["celery qrot", name, *arguments])


def _set_up(app: Any) -> bool:
    """Returns whether Django is our private one."""
    import django
    from django.apps import apps

    from .django import private
    from .standalone import is_standalone

    app.set_current()
    app.loader.import_default_modules()  # It may be a task module that calls `install`.
    if is_standalone(app):
        private.set_up(app)
    elif private.has_project():
        django.setup()
    if not (apps.ready and apps.is_installed("celery_qrot.django")):
        raise click.ClickException(
            "This app does not use celery-qrot. Name yours with -A, and call "
            "celery_qrot.install(app) or add celery_qrot to INSTALLED_APPS."
        )
    return is_standalone(app)


for _name, _summary in COMMANDS.items():
    _add(_name, _summary)
