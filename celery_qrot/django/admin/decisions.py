import csv
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import F, QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.urls import path

from ...planning.rules import Rule
from ...text import span
from ..models import Decision
from .base import ReadOnlyAdmin, time_column
from .charts import RANGES

EXPORTED = [
    "pool__name", "current", "desired", "reached", "formula", "queued", "running",
    "backlog_seconds", "oldest_wait", "dry_run", "rule", "reason",
]  # fmt: skip
OBSERVATIONS = slice(EXPORTED.index("formula"), EXPORTED.index("dry_run"))


class KindFilter(admin.SimpleListFilter):
    title = parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("gt", "Grew"), ("lt", "Shrank"), ("exact", "Held"), ("error", "Failed")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Decision]) -> QuerySet[Decision]:
        if self.value() in ("gt", "lt", "exact"):
            done = queryset.exclude(rule=Rule.ERROR.value)
            return done.filter(**{f"desired__{self.value()}": F("current")})
        return queryset.filter(rule=Rule.ERROR.value) if self.value() else queryset


class RuleFilter(admin.SimpleListFilter):
    title = parameter_name = "rule"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return sorted((rule.value, rule.value) for rule in Rule)

    def queryset(self, request: HttpRequest, queryset: QuerySet[Decision]) -> QuerySet[Decision]:
        return queryset.filter(rule=self.value()) if self.value() else queryset


class PeriodFilter(admin.ListFilter):
    title, template = "period", "admin/celery_qrot/decision/period.html"
    LOOKUPS = {"from": "at__gte", "to": "at__lte"}

    def __init__(self, request: HttpRequest, params: Any, model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.given = {name: params.pop(name, [""])[-1] for name in self.LOOKUPS}

    def has_output(self) -> bool:
        return True

    def expected_parameters(self) -> list[Any]:
        return list(self.LOOKUPS)

    def choices(self, changelist: Any) -> Any:
        others = {k: v for k, v in changelist.params.items() if k not in self.LOOKUPS}
        yield {"given": self.given, "others": others}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Decision]) -> QuerySet[Decision]:
        try:
            given = {n: forms.DateTimeField().clean(text) for n, text in self.given.items() if text}
            return queryset.filter(**{self.LOOKUPS[n]: at.timestamp() for n, at in given.items()})
        except (ValidationError, ValueError, OverflowError) as error:
            raise IncorrectLookupParameters(error) from None


class AgeFilter(admin.SimpleListFilter):
    title, parameter_name = "time", "last"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(key, f"Last {label}") for key, (label, *_) in RANGES.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Decision]) -> QuerySet[Decision]:
        chosen = RANGES.get(self.value() or "")
        return queryset.filter(at__gte=time.time() - chosen.seconds) if chosen else queryset


class DecisionAdmin(ReadOnlyAdmin):
    list_display = ("time", "pool_name", "reason", "inputs", "then")
    title = "Scaling history"
    fields = (*list_display, "rule", "by_formula")
    list_filter = [PeriodFilter, "pool", KindFilter, AgeFilter, RuleFilter]
    search_fields = ["reason"]
    ordering = ["-pk"]
    sortable_by = ()
    show_full_result_count = False

    time = time_column("at", "Time")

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
        self.require_view_permission(request)
        try:
            decisions = self.get_changelist_instance(request).get_queryset(request)
        except IncorrectLookupParameters:
            raise BadRequest("Unknown filter.") from None
        disposition = {"Content-Disposition": 'attachment; filename="scaling-history.csv"'}
        return StreamingHttpResponse(
            _lines(decisions), content_type="text/csv; charset=utf-8", headers=disposition
        )

    @admin.display(description="By the plain formula")
    def by_formula(self, decision: Decision) -> str:
        return f"{decision.formula:,} slots" if decision.observed else "Unknown"

    @admin.display(description="Pool")
    def pool_name(self, decision: Decision) -> str:
        return decision.pool.name

    def inputs(self, decision: Decision) -> str:
        if not decision.observed:
            return "Unknown"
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
    for at, observed, *values in decisions.values_list("at", "observed", *EXPORTED).iterator():
        if not observed:
            values[OBSERVATIONS] = [""] * len(EXPORTED[OBSERVATIONS])
        when = datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
        yield writer.writerow([when, *map(_cell, values)])


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # Or a spreadsheet would run it as a formula.
    return round(value, 3) if isinstance(value, float) else value
