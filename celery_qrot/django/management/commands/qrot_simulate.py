import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from celery import current_app
from django.core.management import CommandError, CommandParser
from rich.console import Console
from rich.progress import Progress

from ....recording.status import read_status
from ....simulation.replay import compare
from ....simulation.setup import Setup
from ....simulation.traces import Job, TraceError, read_trace
from ....text import digest, span
from ...history.load import recorded_jobs
from ...models import Pool
from ...settings import config
from ..output import Printing, positive

MOST_TICKS = 2_000_000
MOST_WORKERS = 1000
REPLICA_STARTUP = 30.0
LABELS = {"celery": "stock --autoscale"}
APPROXIMATION = "An approximation: history keeps totals, so jobs are rebuilt evenly from them."


class Command(Printing):
    help = "Replays a trace, or a pool's history, through the planner and its rivals."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "trace",
            nargs="?",
            type=Path,
            help="A CSV of enqueued_at, task, duration and maybe queue.",
        )
        add("--pool", help="Take this pool's settings and, without a trace, its recorded load.")
        add("--hours", type=positive, default=24, help="How much recorded load to replay.")
        add("--target-wait", type=positive, metavar="SECONDS")
        add("--interval", type=positive, metavar="SECONDS", help="Between ticks. Default: 5.")
        add(
            "--startup",
            type=float,
            metavar="SECONDS",
            help="Until a new slot works. Default: 0.1, or 30 for a replica.",
        )
        add("--max-concurrency", type=int, metavar="N", help="Default: 120.")
        add("--replica-concurrency", type=int, metavar="N", help="Scale replicas of N slots.")
        add("--workers", type=int, metavar="N", help="Workers that share the slots. Default: 1.")
        add("--broker", choices=["redis", "rabbitmq"], help="What a tick sees. Default: redis.")
        add("--json", action="store_true")

    def handle(self, *_: Any, trace: Path | None, pool: str | None, **options: Any) -> None:
        if not trace and not pool:
            raise CommandError("Give a trace file, or --pool to replay a pool's history.")
        row = Pool.objects.filter(key=digest(pool), ticked_at__gt=0).first() if pool else None
        if pool and not row and not (trace and pool in config().pools):
            raise CommandError(
                f"No history for a pool named {pool!r}. The status command lists the pools."
            )
        try:
            since = time.time() - options["hours"] * 3600
            jobs = read_trace(Path(trace)) if trace else recorded_jobs(row, since) if row else []
        except TraceError as error:
            raise CommandError(f"{trace or pool}: {error}") from None
        if not any(job.duration for job in jobs):
            raise CommandError("No tasks were recorded in that time. Try more --hours.")
        setup = _overridden(_settings(pool, row, jobs), options)
        length = max(job.enqueued_at + job.duration for job in jobs) - jobs[0].enqueued_at
        if length / setup.interval > MOST_TICKS:
            raise CommandError(
                f"That is over {MOST_TICKS:,} ticks. Raise --interval, or replay less."
            )

        with Progress(
            console=Console(stderr=True), transient=True, disable=not self.stderr.isatty()
        ) as bar:
            step = bar.add_task("", total=len(jobs))
            results = compare(
                jobs, setup, lambda name, n: bar.update(step, description=name, completed=n)
            )
        if options["json"]:
            policies = {name: asdict(result) for name, result in results.items()}
            self.print_json("policies", policies, jobs=len(jobs), approximation=not trace)
            return
        self.stdout.write(
            f"{len(jobs):,} jobs; target {span(setup.target)}, tick {span(setup.interval)}, "
            f"start-up {span(setup.startup)}, {setup.minimum} to {setup.maximum} slots"
            + (f" in replicas of {setup.step}." if setup.replica_concurrency else ".")
        )
        self.print_table(
            [
                "Policy",
                "Late",
                "Median wait",
                "p95",
                "Paid / worked",
                "Slot-hours",
                "Launches",
                "Peak",
            ],
            [
                (
                    LABELS.get(name, name),
                    f"{r.late_share:.1%}",
                    span(r.median_wait),
                    span(r.p95_wait),
                    f"{r.cost_ratio:.2f}",
                    f"{r.slot_seconds / 3600:,.2f}",
                    f"{r.launches:,}",
                    r.peak_concurrency,
                )
                for name, r in results.items()
            ],
        )
        if not trace:
            self.stdout.write(APPROXIMATION)


def _settings(pool: str | None, row: Pool | None, jobs: list[Job]) -> Setup:
    conf = config()
    setup = Setup(
        target=conf.target_wait,
        zone=current_app.timezone,
        default_duration=conf.default_duration,
        task_durations=conf.task_durations,
        queue_targets={
            queue: conf.target_for(queue) for queue in {job.queue for job in jobs} - {""}
        },
    )
    if own := conf.pools.get(pool or ""):
        setup = replace(
            setup,
            target=conf.tightest_target(own.queues),
            minimum=max(1, own.min_concurrency),
            maximum=own.max_concurrency or setup.maximum,
            replica_concurrency=(own.replica_concurrency or 1) if own.scaler else None,
            startup=REPLICA_STARTUP if own.scaler else setup.startup,
        )
    if row and (last := read_status(row.status, time.time())).maximum:
        setup = replace(
            setup,
            interval=last.interval,
            startup=last.startup,
            replica_concurrency=last.replica_concurrency or setup.replica_concurrency,
            minimum=max(1, last.minimum),
            maximum=last.maximum,
            broker="rabbitmq" if last.guessed else "redis",
            workers=max(1, len(last.workers)),
        )
    return setup


def _overridden(setup: Setup, options: dict[str, Any]) -> Setup:
    names = {
        "target_wait": "target",
        "interval": "interval",
        "startup": "startup",
        "max_concurrency": "maximum",
        **{name: name for name in ("replica_concurrency", "workers", "broker")},
    }
    if options["replica_concurrency"] and not setup.replica_concurrency:
        setup = replace(setup, startup=REPLICA_STARTUP)
    setup = replace(
        setup, **{ours: options[o] for o, ours in names.items() if options[o] is not None}
    )
    if not 0 <= setup.startup <= 3600:
        raise CommandError("--startup must be from 0 to 3600 seconds.")
    if not 1 <= setup.maximum <= 100_000:
        raise CommandError("--max-concurrency must be from 1 to 100,000.")
    if not 1 <= setup.workers <= min(MOST_WORKERS, setup.maximum):
        raise CommandError(f"--workers must be from 1 to {MOST_WORKERS:,}, and within the maximum.")
    if (
        setup.replica_concurrency is not None
        and not 1 <= setup.replica_concurrency <= setup.maximum
    ):
        raise CommandError("--replica-concurrency must be from 1 to the maximum.")
    setup = replace(setup, minimum=min(setup.minimum, setup.maximum))
    return replace(setup, queue_targets={}) if options["target_wait"] else setup
