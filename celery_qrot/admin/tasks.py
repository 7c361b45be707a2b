import time
from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from ..history.tasks import recent_work
from ..models import Task
from ..text import span
from .base import ReadOnlyAdmin

SOURCES = {
    "recorded": "Recorded",
    "appsignal": "AppSignal",
    "settings": "TASK_DURATIONS",
    "default": "DEFAULT_DURATION",
}


class TaskAdmin(ReadOnlyAdmin):
    list_display_links = None
    search_fields = ["name"]
    ordering = ["-worked", "name"]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return super().changelist_view(request, {"title": "Task durations"})

    def get_list_display(self, request: HttpRequest) -> Any:
        now = time.time()
        total = sum(recent_work(*row, now) for row in Task.objects.values_list("worked", "seen_at"))

        @admin.display(description="Worker time", ordering="worked")
        def share(task: Task) -> str:
            return f"{recent_work(task.worked, task.seen_at, now) / (total or 1):.1%}"

        return ["name", "estimate", "deviation", "samples", "origin", share]

    @admin.display(ordering="mean")
    def estimate(self, task: Task) -> str:
        return span(task.mean)

    @admin.display(description="Spread", ordering="spread")
    def deviation(self, task: Task) -> str:
        return f"± {span(task.spread)}" if task.source == "recorded" else "-"

    @admin.display(ordering="runs")
    def samples(self, task: Task) -> str:
        return f"{task.runs:,}"

    @admin.display(description="Source", ordering="source")
    def origin(self, task: Task) -> str:
        return SOURCES[task.source]
