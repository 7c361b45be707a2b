"""Fits the plugin into a starting worker, or leaves the worker as stock."""

import logging
import os
from functools import partial
from threading import Thread
from typing import Any

from celery import bootsteps, concurrency, signals
from kombu.utils.imports import symbol_by_name

from ..config import Config
from ..planning.sizing import Grant
from ..text import describe
from .report import Project

logger = logging.getLogger(__name__)

STOCK_AUTOSCALER = "celery.worker.autoscale:Autoscaler"


def install(worker: Any, config: Config, project: Project) -> None:
    try:
        _install(worker, config, project)
    except (ImportError, AttributeError, TypeError) as error:
        logger.warning(
            "celery-qrot leaves this worker as stock: this Celery's internals are not as "
            "expected (%s).",
            describe(error),
        )


def _install(worker: Any, config: Config, project: Project) -> None:
    # Imported here so that a Celery which lacks something they need is caught above.
    from . import child, commands
    from .agent import RECONCILE_EVERY, Agent
    from .autoscaler import SteerableAutoscaler
    from .pools import resizer_class

    pool_type = concurrency.get_implementation(worker.pool_cls).__module__.rpartition(".")[2]
    resizer = resizer_class(pool_type, worker.use_eventloop)
    fixed_because = ""
    if not resizer:
        fixed_because = f"the {pool_type} pool cannot be resized"
    elif symbol_by_name(worker.autoscaler_cls) is not symbol_by_name(STOCK_AUTOSCALER):
        fixed_because = "it has an autoscaler of its own"
    agent = Agent(worker, config, project, pool_type, fixed_because)

    class Reconciling(bootsteps.StartStopStep):
        label = "celery-qrot"
        requires = ("celery.worker.components:Pool",)
        timer = None

        def start(self, worker: Any) -> None:
            if not fixed_because:
                worker.autoscaler.attach()
                worker.consumer.on_task_message.add(worker.autoscaler.maybe_scale)
            if not worker.use_eventloop:
                Thread(target=agent.reconcile_for_ever, name="qrot", daemon=True).start()

        def register_with_event_loop(self, worker: Any, hub: Any) -> None:
            if self.timer:  # Called again after each reconnect.
                self.timer.cancel()
            self.timer = hub.call_repeatedly(RECONCILE_EVERY, agent.reconcile)
            agent.reconcile()

    commands.register(agent)
    worker.app.steps["worker"].add(Reconciling)
    signals.task_received.connect(agent.timer.on_received, weak=False)
    signals.worker_ready.connect(agent.on_ready, weak=False)
    if pool_type == "prefork" or worker.options.get("beat"):
        os.register_at_fork(after_in_child=partial(child.after_fork, os.getpid()))
    if fixed_because:
        return
    signals.worker_process_init.connect(child.on_ready)
    own_range, plain = _own_range(worker)
    floor = 1 if plain else max(1, own_range[1])
    budgeted = config.max_total_concurrency and not config.dry_run and _has_control(worker.app)
    traits = {
        "resizer_class": resizer,
        "intake": agent.intake,
        "timer": agent.timer,
        "own_range": own_range,
        "plain": plain,
        "grant": Grant(floor, floor, floor, lasting=True) if budgeted else None,
    }
    worker.autoscaler_cls = type("Autoscaler", (SteerableAutoscaler,), traits)
    worker.options["autoscale"] = (own_range[0], floor) if budgeted else own_range


def _own_range(worker: Any) -> tuple[tuple[int, int], bool]:
    """The most and least slots on its command line, and whether that has only `-c`."""
    if given := worker.options.get("autoscale"):
        most, least = given.partition(",")[::2] if isinstance(given, str) else given
        return (int(most), int(least or 0)), False
    if isinstance(worker.concurrency, str):  # "auto", which Celery resolves later.
        worker.pool_cls = concurrency.get_implementation(worker.pool_cls)
        worker._resolve_auto_concurrency()
    return (worker.concurrency, worker.concurrency), True


def _has_control(app: Any) -> bool:
    from ..brokers.control import has_control

    return has_control(app, app.connection_for_read())
