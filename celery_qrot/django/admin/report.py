import time
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse

from .. import checks
from ..history.pools import current_pools
from ..history.report import report
from .base import ForPoolViewers
from .charts import RANGES

MOST_TASKS, MOST_WITH_OTHER_POOLS = 100, 5


class ReportAdmin(ForPoolViewers):
    title = "Waits and savings"

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require_view_permission(request)
        now, name = time.time(), request.GET.get("pool")
        chosen = key if (key := request.GET.get("range", "")) in RANGES else "24h"
        pools = [] if checks.problems() else current_pools(now)
        pools = [(pool, status) for pool, status in pools if pool.pk and name in (None, pool.name)]
        most, sections = MOST_TASKS if len(pools) == 1 else MOST_WITH_OTHER_POOLS, []
        for pool, status in pools:
            figures = report(pool, status, now - RANGES[chosen].seconds)
            worst = sorted(
                figures["tasks"].items(), key=lambda t: (-t[1]["late"], -t[1]["p95_wait"])
            )
            sections.append((pool, figures, worst[:most], figures["late_tasks"][:most]))
        return self.page(
            request, "report", sections=sections, ranges=RANGES, chosen=chosen, only=name
        )

    def change_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        raise Http404
