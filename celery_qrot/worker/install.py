"""Fits the plugin into a starting worker, or leaves the worker as stock."""

import gc
import logging
import os
from typing import Any

from celery import bootsteps, concurrency, signals
from kombu.utils.imports import symbol_by_name

from ..conf import Config
from ..text import describe

logger = logging.getLogger(__name__)

STOCK_AUTOSCALER = "celery.worker.autoscale:Autoscaler"


def install(worker: Any, conf: Config) -> None:
    try:
        _install(worker, conf)
    except (ImportError, AttributeError, TypeError) as error:
        logger.warning(
            "celery-qrot leaves this worker as stock: this Celery's internals are not as "
            "expected (%s).",
            describe(error),
        )


def _install(worker: Any, conf: Config) -> None:
    # Imported here so that a Celery which lacks something they need is caught above.
    from . import commands
    from .agent import Agent
    from .autoscaler import RECONCILE_EVERY, SteerableAutoscaler
    from .pools import resizer_class

    if worker.options.get("beat"):
        # Embedded beat closes the files that it inherits and reuses their numbers. Collecting
        # inherited garbage would close them again, under beat or under the tick.
        os.register_at_fork(after_in_child=gc.freeze)
    pool_type = concurrency.get_implementation(worker.pool_cls).__module__.rpartition(".")[2]
    resizer = resizer_class(pool_type, worker.use_eventloop)
    own_range = worker.options.get("autoscale")
    fixed_because = ""
    if not resizer:
        fixed_because = f"the {pool_type} pool cannot be resized"
    elif symbol_by_name(worker.autoscaler_cls) is not symbol_by_name(STOCK_AUTOSCALER):
        fixed_because = "it has an autoscaler of its own"
    agent = Agent(worker, conf, pool_type, fixed_because)

    class Reconciling(bootsteps.StartStopStep):
        label = "celery-qrot"
        requires = ("celery.worker.components:Pool",)
        timer = None

        def start(self, worker: Any) -> None:
            if not worker.use_eventloop:
                worker.timer.call_repeatedly(RECONCILE_EVERY, agent.drain.reconcile)

        def register_with_event_loop(self, worker: Any, hub: Any) -> None:
            if self.timer:  # Called again after each reconnect.
                self.timer.cancel()
            self.timer = hub.call_repeatedly(RECONCILE_EVERY, agent.reconcile)

    commands.register(agent)
    worker.app.steps["worker"].add(Reconciling)
    signals.task_received.connect(agent.ledger.on_received, weak=False)
    signals.worker_ready.connect(agent.on_ready, weak=False)
    if not fixed_because:
        if isinstance(worker.concurrency, str):  # "auto", which Celery resolves later.
            worker.pool_cls = concurrency.get_implementation(worker.pool_cls)
            worker._resolve_auto_concurrency()
        traits = {"resizer_class": resizer, "plain": not own_range}
        worker.autoscaler_cls = type("Autoscaler", (SteerableAutoscaler,), traits)
        worker.options["autoscale"] = own_range or (worker.concurrency, worker.concurrency)
