import csv
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from types import SimpleNamespace
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import BadRequest, PermissionDenied
from django.db.models import F, QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.urls import path

from ..models import Decision
from ..templatetags.qrot import moment
from ..text import span
from .base import ReadOnlyAdmin
from .charts import RANGES

EXPORTED = [
    "pool__name", "current", "desired", "reached", "formula", "queued", "running",
    "backlog_seconds", "oldest_wait", "dry_run", "rule", "reason",
]  # fmt: skip


class KindFilter(admin.SimpleListFilter):
    title = parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("gt", "Grew"), ("lt", "Shrank"), ("exact", "Held"), ("error", "Failed")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Decision]) -> QuerySet[Decision]:
        if self.value() in ("gt", "lt", "exact"):
            return queryset.filter(**{f"desired__{self.value()}": F("current")})
        return queryset.filter(rule="error") if self.value() else queryset


class AgeFilter(admin.SimpleListFilter):
    title, parameter_name = "time", "last"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(key, f"Last {label}") for key, (label, *_) in RANGES.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Decision]) -> QuerySet[Decision]:
        chosen = RANGES.get(self.value() or "")
        return queryset.filter(at__gte=time.time() - chosen.seconds) if chosen else queryset


class DecisionAdmin(ReadOnlyAdmin):
    list_display = ["time", "pool_name", "reason", "inputs", "then"]
    list_display_links = None
    list_filter = ["pool", KindFilter, AgeFilter]
    ordering = ["-pk"]
    sortable_by = ()
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return super().changelist_view(request, {"title": "Scaling history"})

    def get_queryset(self, request: HttpRequest) -> QuerySet[Decision]:
        return (
            super()
            .get_queryset(request)
            .select_related("pool")
            .defer("pool__memory", "pool__status")
        )

    def get_urls(self) -> list[Any]:
        export = self.admin_site.admin_view(self.export)
        return [path("export.csv", export, name="celery_qrot_decision_export"), *super().get_urls()]

    def export(self, request: HttpRequest) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        try:
            decisions = self.get_changelist_instance(request).get_queryset(request)
        except IncorrectLookupParameters:
            raise BadRequest("Unknown filter.") from None
        disposition = {"Content-Disposition": 'attachment; filename="scaling-history.csv"'}
        return StreamingHttpResponse(
            _lines(decisions), content_type="text/csv; charset=utf-8", headers=disposition
        )

    def time(self, decision: Decision) -> str:
        return moment(decision.at)

    @admin.display(description="Pool")
    def pool_name(self, decision: Decision) -> str:
        return decision.pool.name

    def inputs(self, decision: Decision) -> str:
        backlog = f"{span(decision.backlog_seconds)} of work, oldest {span(decision.oldest_wait)}"
        return f"{decision.queued:,} waiting ({backlog}), {decision.running} running"

    @admin.display(description="Workers then")
    def then(self, decision: Decision) -> str:
        if decision.dry_run:
            return "Dry run: nothing sent"
        if decision.reached is None:
            return "-"
        return (
            f"{'Reached' if decision.reached == decision.desired else 'Were at'} {decision.reached}"
        )


def _lines(decisions: QuerySet[Decision]) -> Iterator[str]:
    writer = csv.writer(SimpleNamespace(write=lambda line: line))
    # The byte order mark makes Excel read UTF-8.
    yield "\ufeff" + writer.writerow(["time", "pool", *EXPORTED[1:]])
    for at, *values in decisions.values_list("at", *EXPORTED).iterator():
        when = datetime.fromtimestamp(at, timezone.utc).isoformat(timespec="seconds")
        yield writer.writerow([when, *map(_cell, values)])


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # Or a spreadsheet would run it as a formula.
    return round(value, 3) if isinstance(value, float) else value
