"""Pool metrics for Prometheus, from the database alone."""

import time
from collections.abc import Callable, Iterator

from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_variables
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from .conf import config
from .history.status import Status, current_pools, status_of

TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"

# Left out while the broker cannot be read: unknown is not zero.
READINGS: dict[str, tuple[str, Callable[[Status], float | None]]] = {
    "queued_tasks": ("Tasks waiting, in the broker or in workers.", lambda s: s.queued),
    "backlog_seconds": ("Estimated work in the waiting tasks.", lambda s: s.backlog_seconds),
    "oldest_wait_seconds": ("How long the oldest task has waited.", lambda s: s.oldest_wait),
    "max_concurrency": ("The most slots allowed.", lambda s: s.maximum),
    "at_limit": ("1 if it wants more slots than allowed.", lambda s: s.rule == "maximum"),
}
FACTS: dict[str, tuple[str, Callable[[Status], float | None]]] = {
    "target_wait_seconds": ("The tightest target.", lambda s: s.target),
    "concurrency": ("Slots now.", lambda s: s.current),
    "desired_concurrency": ("Slots wanted.", lambda s: s.desired),
    "desired_replicas": ("Replicas asked for.", lambda s: s.replicas),
    "last_tick_age_seconds": ("Time since the last tick.", lambda s: time.time() - s.at),
    "last_tick_success": ("1 if the last tick did its job.", lambda s: s.rule != "error"),
}


class PoolCollector(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        statuses = {pool.name: status_of(pool, time.time()) for pool in current_pools()}
        stale = GaugeMetricFamily("qrot_pool_stale", "1 if ticks have stopped.", labels=["pool"])
        for pool, status in statuses.items():
            stale.add_metric([pool], status.state == "stale")
        yield stale
        for name, (help_text, read) in (FACTS | READINGS).items():
            family = GaugeMetricFamily(f"qrot_pool_{name}", help_text, labels=["pool"])
            for pool, status in statuses.items():
                known = status.at and (status.observed or name in FACTS)
                if known and (value := read(status)) is not None:
                    family.add_metric([pool], value)
            yield family


@never_cache
@require_safe
@sensitive_variables()
def pool_metrics(request: HttpRequest) -> HttpResponse:
    token, offered = config().metrics_token, request.headers.get("Authorization", "")
    if not token or not constant_time_compare(offered, f"Bearer {token.get_secret_value()}"):
        message = "Send QROT['METRICS_TOKEN'] as a bearer token.\n"
        return HttpResponse(
            message, "text/plain", status=401, headers={"WWW-Authenticate": "Bearer"}
        )
    registry = CollectorRegistry()
    registry.register(PoolCollector())
    return HttpResponse(generate_latest(registry), TEXT_FORMAT)


pool_metrics.login_required = False  # type: ignore[attr-defined]
