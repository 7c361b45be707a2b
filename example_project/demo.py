"""Starts a worker, beat and the admin, sends a changing load, and prints each decision."""

import argparse
import math
import os
import random
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import django
from django.core.management import call_command
from django.db.models import Sum

HERE = Path(__file__).parent
MOST = 24
ROUND = 90
# Seconds into each round: the task, and how many to send at once.
BURSTS = {5: ("send_email", 700), 30: ("export_orders", 8), 55: ("resize_image", 80)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=ROUND, help="How long to send tasks for.")
    seconds = parser.parse_args().seconds
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        data = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="qrot-demo-")))
        os.environ["SHOP_DATA"] = os.environ["TMPDIR"] = str(data)
        os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
        django.setup()
        call_command("migrate", verbosity=0)
        start_everything(stack, data)
        stack.callback(print_summary)
        send_load(seconds)


def start_everything(stack: ExitStack, data: Path) -> None:
    from django.contrib.auth.models import User
    from shop import celery_app

    try:
        celery_app.connection().ensure_connection(max_retries=0).release()
    except Exception:
        sys.exit("The broker in CELERY_BROKER_URL cannot be reached. Start it, or unset it.")
    stack.callback(celery_app.control.purge)
    password = secrets.token_urlsafe(9)
    User.objects.create_superuser("demo", password=password)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    celery = ["-m", "celery", "-A", "shop"]
    worker = [
        "worker",
        f"--autoscale={MOST},1",
        "-n",
        "shop@demo",
        "-l",
        "info",
        "--without-gossip",
    ]
    for name, arguments, ready in (
        ("worker", [*celery, *worker], "ready."),
        ("beat", [*celery, "beat", "-s", str(data / "schedule"), "-l", "info"], "Holding"),
        ("site", ["manage.py", "runserver", "--noreload", address], "Quit the server"),
    ):
        stack.enter_context(running(arguments, data / f"{name}.log", ready))
    print(f"Admin: http://{address}/  user: demo  password: {password}")
    print("Tasks should start within 10 s. Ctrl-C stops everything.\n", flush=True)


@contextmanager
def running(arguments: list[str], log: Path, ready: str) -> Iterator[None]:
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=HERE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while ready not in log.read_text():
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Its data is about to be deleted anyway.
        process.wait()


def send_load(seconds: int) -> None:
    from shop import tasks

    from celery_qrot.django.models import Decision

    sent = shown = second = 0
    began = time.monotonic()
    while second < seconds or totals()["started"] < sent:
        if second < seconds:
            trickle = round(random.uniform(0.5, 1.5) * (6 + 4 * math.sin(second / 40)))
            if second % ROUND in BURSTS:
                name, count = BURSTS[second % ROUND]
                for _ in range(count):
                    getattr(tasks, name).delay()
                sent += count
                print(f"{second:4} s  sent {count} x {name}")
            for _ in range(trickle):
                tasks.send_email.delay()
                time.sleep(0.9 / trickle)
            sent += trickle
        for decision in Decision.objects.filter(pk__gt=shown).order_by("pk"):
            print(f"{second:4} s  {decision.reason}", flush=True)
            shown = decision.pk
        second += 1
        time.sleep(max(0.0, began + second - time.monotonic()))


def totals() -> dict[str, float]:
    from celery_qrot.django.models import Sample

    names = ("started", "late", "slot_seconds", "seconds")
    return Sample.objects.aggregate(**{name: Sum(name, default=0) for name in names})


def print_summary() -> None:
    started, late, used, seconds = totals().values()
    print(
        f"\n{started:,} tasks started, {late / (started or 1):.1%} of them late, on {used:,.0f} "
        f"process-seconds. A fixed pool of {MOST} would have used {MOST * seconds:,.0f}."
    )


if __name__ == "__main__":
    main()
