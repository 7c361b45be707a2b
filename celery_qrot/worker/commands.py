"""The remote control commands that a tick sends, and Celery's own made safe."""

from collections.abc import Callable
from typing import Any

from celery.worker import control
from celery.worker.control import control_command, inspect_command, nok, ok

from ..planning.sizing import Grant
from .agent import Agent
from .autoscaler import SteerableAutoscaler
from .report import COMMAND, WIRE

LONGEST_LEASE = 600


def register(agent: Agent) -> None:
    @inspect_command(name=COMMAND, visible=False)
    def report(
        state: Any,
        pages_seen: dict[str, int] | None = None,
        waits: dict[str, float] | None = None,
        waits_age: float = 0.0,
    ) -> dict[str, Any]:
        if waits is not None:
            agent.timer.expect_waits(waits, waits_age)
        return WIRE.dump_python(agent.report(pages_seen or {}), mode="json", exclude_defaults=True)

    @control_command(name="qrot_drain", visible=False)
    def drain(state: Any, lease: float, boots: list[str] | None = None) -> dict[str, str]:
        if boots and agent.boot not in boots:
            return ok("meant for a namesake")
        agent.intake.drain(min(lease, LONGEST_LEASE))
        return ok("draining" if lease else "consuming")

    @control_command(args=[("max", int), ("min", int)], signature="[max [min]]")
    def autoscale(
        state: Any,
        max: Any = None,
        min: Any = None,
        lease: float = 0,
        owner: str = "unnamed",
        limit: int = 0,
        others_have_room: bool = False,
        lasting: bool = False,
        boots: list[str] | None = None,
        **_: Any,
    ) -> dict[str, str]:
        """Modify autoscale settings."""
        if max == 0 or not all(n is None or (type(n) is int and n >= 0) for n in (max, min)):
            return nok("max and min must be whole numbers, and max at least 1")
        if not lease:
            return control.autoscale(state, max, min)
        if boots and agent.boot not in boots:
            return ok("meant for a namesake")
        if not agent.autoscaler:
            return nok("this pool cannot be resized safely")
        grant = Grant(min or 0, max, limit, others_have_room, lasting)
        agent.autoscaler.steer(grant, lease if lease < LONGEST_LEASE else LONGEST_LEASE, owner)
        return ok(f"autoscale now max={max} min={min}")

    _keep_working(control.pool_grow, 1)
    _keep_working(control.pool_shrink, -1)


def _keep_working(stock: Callable[..., Any], sign: int) -> None:
    """Celery refuses these once there is an autoscaler, which a plain worker now has."""

    @control_command(name=stock.__name__, help=stock.__doc__, args=[("n", int)], signature="[N=1]")
    def command(state: Any, n: int = 1, **kwargs: Any) -> Any:
        scaler = state.consumer.controller.autoscaler
        if not (isinstance(scaler, SteerableAutoscaler) and scaler.plain):
            return stock(state, n, **kwargs)
        size = max(1, scaler.max_concurrency + sign * int(n))
        scaler.update(size, size)
        scaler.floor = 1
        return ok("pool will grow" if sign > 0 else "pool will shrink")
