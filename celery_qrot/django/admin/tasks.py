import time
from typing import Any

from django.contrib import admin
from django.db.models import F, FloatField, QuerySet, Sum, Value
from django.db.models.functions import Greatest, Least, Power
from django.http import HttpRequest

from ...text import span
from ..history.tasks import DAY
from ..models import Task
from .base import ReadOnlyAdmin, time_column

SOURCES = {
    "recorded": "Recorded",
    "appsignal": "AppSignal",
    "settings": "TASK_DURATIONS",
    "default": "DEFAULT_DURATION",
}


def _recent_work() -> Any:
    """PostgreSQL raises if a power underflows, hence the limit on days."""
    days = Least(Greatest((time.time() - F("seen_at")) / DAY, 0.0), 200.0)
    return F("worked") * Power(Value(0.5, FloatField()), days)


class TaskAdmin(ReadOnlyAdmin):
    title = "Task durations"
    list_display = ("name", "estimate", "deviation", "samples", "origin", "share")
    fields = (*list_display, "last_seen")
    search_fields = ["name"]

    last_seen = time_column("seen_at", "Last seen")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Task]:
        total = Task.objects.aggregate(total=Sum(_recent_work()))["total"] or 1
        return Task.objects.annotate(share=_recent_work() / total).order_by("-share", "name")

    @admin.display(description="Worker time", ordering="share")
    def share(self, task: Any) -> str:
        return f"{task.share:.1%}"

    @admin.display(ordering="mean")
    def estimate(self, task: Task) -> str:
        return span(task.mean)

    @admin.display(description="Spread", ordering="spread")
    def deviation(self, task: Task) -> str:
        return f"± {span(task.spread)}" if task.source == "recorded" and task.runs > 1 else "-"

    @admin.display(ordering="runs")
    def samples(self, task: Task) -> str:
        return f"{task.runs:,}"

    @admin.display(description="Source", ordering="source")
    def origin(self, task: Task) -> str:
        return SOURCES[task.source]
