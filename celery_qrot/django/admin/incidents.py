import time
from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from ...text import span
from ..models import Incident
from .base import ForPoolViewers, time_column


class IncidentAdmin(ForPoolViewers):
    title = "Incidents"
    list_display = fields = ("opened", "pool_name", "kind", "summary", "lasted", "closed")
    list_filter = ["pool", "kind"]
    search_fields = ["summary"]
    ordering = ["-opened_at"]

    opened = time_column("opened_at", "Opened")
    closed = time_column("closed_at", "Closed", otherwise="Still open")

    def get_queryset(self, request: HttpRequest) -> Any:
        rows = super().get_queryset(request).select_related("pool")
        return rows.defer("pool__memory", "pool__status")

    @admin.display(description="Lasted")
    def lasted(self, incident: Incident) -> str:
        return span(max(0.0, (incident.closed_at or time.time()) - incident.opened_at))
