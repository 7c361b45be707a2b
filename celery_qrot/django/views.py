"""Pool metrics for Prometheus, from the database alone."""

import time
from collections.abc import Callable, Iterator

from django.db import Error
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_variables
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..planning.rules import HOLDS_BACK, Rule
from ..recording.status import Status
from .history.pools import current_pools
from .models import Incident
from .settings import config

TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"

# Left out while the broker cannot be read: unknown is not zero.
READINGS: dict[str, tuple[str, Callable[[Status], float | None]]] = {
    "queued_tasks": ("Tasks waiting, in the broker or in workers.", lambda s: s.queued),
    "backlog_seconds": ("Estimated work in the waiting tasks.", lambda s: s.backlog_seconds),
    "oldest_wait_seconds": ("How long the oldest task has waited.", lambda s: s.oldest_wait),
    "max_concurrency": ("The most slots allowed.", lambda s: s.maximum),
    "at_limit": ("1 if it wants more slots than allowed.", lambda s: _held(s, Rule.MAXIMUM)),
    "allowance": ("The slots that workers may use at once.", lambda s: s.allowance),
    "stranded_tasks": ("Tasks waiting where no worker will come.", lambda s: s.stranded),
}
FACTS: dict[str, tuple[str, Callable[[Status], float | None]]] = {
    "target_wait_seconds": ("The tightest target.", lambda s: s.target),
    "concurrency": ("Slots now.", lambda s: s.current),
    "desired_concurrency": ("Slots wanted.", lambda s: s.desired),
    "desired_replicas": ("Replicas asked for.", lambda s: s.replicas),
    "last_tick_age_seconds": ("Time since the last tick.", lambda s: s.age(time.time())),
    "last_tick_success": ("1 if the last tick did its job.", lambda s: s.rule != "error"),
}


def _held(status: Status, rule: Rule) -> bool:
    return HOLDS_BACK[rule] in status.states


class PoolCollector(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("qrot_database_up", "1 if the pools could be read.")
        try:
            statuses = {pool.name: status for pool, status in current_pools(time.time())}
            troubled = set(
                Incident.objects.filter(closed_at=None).values_list("pool__name", flat=True)
            )
        except Error:
            up.add_metric([], 0)
            yield up
            return
        up.add_metric([], 1)
        stale = GaugeMetricFamily("qrot_pool_stale", "1 if ticks have stopped.", labels=["pool"])
        incident = GaugeMetricFamily("qrot_pool_incident", "1 during an incident.", labels=["pool"])
        held = GaugeMetricFamily(
            "qrot_pool_held_back", "1 if this limit holds work back.", labels=["pool", "limit"]
        )
        for pool, status in statuses.items():
            stale.add_metric([pool], status.state == "stale")
            incident.add_metric([pool], pool in troubled)
            for rule in HOLDS_BACK if status.observed else ():
                held.add_metric([pool, rule.value], _held(status, rule))
        yield from (up, stale, incident, held)
        for name, (help_text, read) in (FACTS | READINGS).items():
            family = GaugeMetricFamily(f"qrot_pool_{name}", help_text, labels=["pool"])
            for pool, status in statuses.items():
                known = status.at and (status.observed or name in FACTS)
                if known and (value := read(status)) is not None:
                    family.add_metric([pool], value)
            yield family


@non_atomic_requests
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
