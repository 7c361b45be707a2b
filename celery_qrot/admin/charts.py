"""A pool's samples as SVG paths. Each step shows the peak of its span, and gaps stay empty."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ..history.samples import merged
from ..models import Pool, Sample
from ..templatetags.qrot import moment
from ..text import span

WIDTH, HEIGHT = 1000, 100


class Range(NamedTuple):
    label: str
    seconds: int
    step: int
    time_format: str


RANGES = {
    "15m": Range("15 minutes", 900, 5, "%H:%M"),
    "1h": Range("1 hour", 3600, 20, "%H:%M"),
    "6h": Range("6 hours", 6 * 3600, 120, "%H:%M"),
    "24h": Range("24 hours", 86400, 480, "%a %H:%M"),
    "7d": Range("7 days", 7 * 86400, 3360, "%a %H:%M"),
}
# Each series is a field of Sample, its legend, and how it is drawn.
CHARTS: list[tuple[str, Callable[[float], str], list[tuple[str, str, str]]]] = [
    ("Wait", span, [("wait", "longest wait", "area"), ("target", "target", "limit")]),
    (
        "Size",
        "{:,.0f}".format,
        [
            ("busy", "busy", "area"),
            ("size", "slots", "line"),
            ("maximum", "bounds", "bound"),
            ("minimum", "", "bound"),
        ],
    ),
    ("Backlog", span, [("backlog", "waiting work", "area")]),
]


class Step(NamedTuple):
    left: float
    right: float
    joined: bool  # To the step before it.
    sample: Sample


def timeline(pool: Pool, shown: Range, now: float) -> dict[str, Any]:
    start = now - shown.seconds
    samples = merged(Sample.objects.filter(pool=pool, at__gt=start), shown.step)
    steps = _steps(samples, start, shown)
    started = sum(sample.started for sample in samples)
    used = sum(sample.slot_seconds for sample in samples)
    at_maximum = sum(sample.maximum * sample.seconds for sample in samples)
    on_time = 1 - sum(sample.late for sample in samples) / started if started else None
    return {
        "started": f"{started:,}",
        "on_time": "-" if on_time is None else f"{math.floor(on_time * 1000) / 10:g}%",
        "used": f"{used / 3600:,.2f}",
        "at_maximum": f"{at_maximum / 3600:,.2f}",
        "saved": f"{max(0.0, 1 - used / at_maximum):.0%}" if at_maximum else "-",
        "charts": [_chart(*chart, steps) for chart in CHARTS],
        "times": [moment(start + shown.seconds * i / 3, shown.time_format) for i in range(4)],
        "columns": [(f"{s.left:.1f}", f"{s.right - s.left:.1f}", _values(s.sample)) for s in steps],
    }


def _steps(samples: Sequence[Sample], start: float, shown: Range) -> list[Step]:
    steps: list[Step] = []
    for sample in samples:
        before = steps[-1] if steps else None
        uncovered = sample.at - sample.seconds - before.sample.at if before else math.inf
        joined = uncovered <= max(shown.step / 2, 2)
        right = max(1.0, (sample.at - start) / shown.seconds * WIDTH)
        left = (
            before.right
            if before and joined
            else right - max(1.0, sample.seconds / shown.seconds * WIDTH)
        )
        steps.append(Step(max(0.0, left), right, joined, sample))
    return steps


def _chart(
    title: str,
    label: Callable[[float], str],
    series: list[tuple[str, str, str]],
    steps: Sequence[Step],
) -> dict[str, Any]:
    peak = max((getattr(step.sample, field) for step in steps for field, *_ in series), default=0)
    top = max(peak, 1)
    return {
        "title": title,
        "top": label(top),
        "series": [
            {
                "field": field,
                "legend": legend,
                "style": style,
                "path": _path(steps, attrgetter(field), top, style == "area"),
            }
            for field, legend, style in series
        ],
    }


def _path(steps: Sequence[Step], value: Callable[[Sample], float], top: float, filled: bool) -> str:
    parts = []
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        y = HEIGHT * (1 - value(step.sample) / top)
        if not step.joined:
            parts.append(f"M{step.left:.1f} {HEIGHT if filled else y:.1f}")
        parts.append(f"V{y:.1f}H{step.right:.1f}")
        if filled and not (following and following.joined):
            parts.append(f"V{HEIGHT}Z")
    return "".join(parts)


def _values(sample: Sample) -> str:
    return (
        f"{moment(sample.at, '%a %H:%M:%S')} · wait {span(sample.wait)} · {sample.busy} of "
        f"{sample.size} slots busy · {sample.queued:,} waiting, {span(sample.backlog)} of work"
    )
