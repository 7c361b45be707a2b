"""A pool's levels and totals over time."""

from typing import Any

from django.db.models import F, Max, Min, QuerySet, Sum

from ..models import Sample

PEAKS = ("at", "size", "busy", "maximum", "queued", "backlog", "wait", "target")
TOTALS = (
    "seconds",
    "slot_seconds",
    "saved_seconds",
    "saved_megabyte_seconds",
    "worked",
    "arrived",
    "arrived_work",
    "started",
    "late",
)


def merged(samples: QuerySet[Sample], width: int) -> list[Sample]:
    """One unsaved sample for each `width` seconds, oldest first."""
    aggregates: dict[str, Any] = {
        "minimum": Min("minimum"),
        **{name: Max(name) for name in PEAKS},
        **{name: Sum(name) for name in TOTALS},
    }
    rows: Any = (
        samples.values(span=F("at") - F("at") % width)
        .annotate(**{f"all_{name}": aggregate for name, aggregate in aggregates.items()})
        .order_by("span")
    )
    return [
        Sample(merged=True, **{name: row[f"all_{name}"] for name in aggregates}) for row in rows
    ]
