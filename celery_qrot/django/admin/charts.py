"""A pool's samples as SVG paths. Each step shows the peak of its span, and gaps stay empty."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from ...recording.status import ExpectedSurge, Status
from ...text import span
from ..history.samples import merged
from ..models import Pool, Sample
from ..templatetags.qrot import moment

WIDTH, HEIGHT = 1000, 100
STEPS = 180
SHORTEST_VIEW = 300
LOOK_AHEAD = 0.5  # Of the time shown.


class Range(NamedTuple):
    label: str
    seconds: int


RANGES = {
    "15m": Range("15 minutes", 900),
    "1h": Range("1 hour", 3600),
    "6h": Range("6 hours", 6 * 3600),
    "24h": Range("24 hours", 86400),
    "7d": Range("7 days", 7 * 86400),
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


def timeline(pool: Pool, status: Status, shown: Range, now: float) -> dict[str, Any]:
    stored = Sample.objects.filter(pool=pool)
    first = stored.order_by("at").values_list("at", flat=True).first() or now
    start = max(now - shown.seconds, min(first - 60, now - SHORTEST_VIEW))  # A young site's.
    length = math.ceil((now - start) / STEPS / 5) * 5
    samples = merged(stored.filter(at__gt=start), length)
    expected = [
        each for each in status.expected if 0 < each.until - now < LOOK_AHEAD * (now - start)
    ]
    seconds = max([now, *(each.until for each in expected)]) - start

    def x(at: float) -> float:
        return (at - start) / seconds * WIDTH

    steps = _steps(samples, x, length)
    started = sum(sample.started for sample in samples)
    used = sum(sample.slot_seconds for sample in samples)
    saved = sum(sample.saved_seconds for sample in samples)
    on_time = 1 - sum(sample.late for sample in samples) / started if started else None
    pattern = "%a %d %b %H:%M" if seconds > 12 * 3600 else "%H:%M"
    return {
        "started": f"{started:,}",
        "on_time": "-" if on_time is None else f"{math.floor(on_time * 1000) / 10:g}%",
        "used": f"{used / 3600:,.2f}",
        "at_maximum": f"{(used + saved) / 3600:,.2f}",
        "saved": f"{saved / (used + saved):.0%}" if used + saved else "-",
        "step": span(length),
        "charts": [
            _chart(*chart, steps, expected if chart[0] == "Size" else (), x) for chart in CHARTS
        ],
        "times": [moment(start + seconds * i / 3, pattern) for i in range(4)],
        "columns": [_column(step) for step in steps],
    }


def _steps(samples: Sequence[Sample], x: Callable[[float], float], length: int) -> list[Step]:
    steps: list[Step] = []
    for sample in samples:
        before = steps[-1] if steps else None
        uncovered = sample.at - sample.seconds - before.sample.at if before else math.inf
        joined = uncovered <= max(length / 2, 2)
        right = max(1.0, x(sample.at))
        left = before.right if before and joined else min(right - 1, x(sample.at - sample.seconds))
        steps.append(Step(max(0.0, left), right, joined, sample))
    return steps


def _chart(
    title: str,
    label: Callable[[float], str],
    series: list[tuple[str, str, str]],
    steps: Sequence[Step],
    expected: Sequence[ExpectedSurge],
    x: Callable[[float], float],
) -> dict[str, Any]:
    top = max([1, *(getattr(step.sample, field) for step in steps for field, *_ in series)])
    paths = [(*each, _path(steps, attrgetter(each[0]), top, each[2] == "area")) for each in series]
    if boxes := [
        f"M{x(e.at):.1f} {HEIGHT}V{HEIGHT * max(0, 1 - e.slots / top):.1f}"
        f"H{x(e.until):.1f}V{HEIGHT}"
        for e in expected
    ]:
        paths.append(("expected", "expected", "expected", "".join(boxes)))
    names = ("field", "legend", "style", "path")
    return {
        "title": title,
        "top": label(top),
        "series": [dict(zip(names, p, strict=True)) for p in paths],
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


def _column(step: Step) -> dict[str, str]:
    sample = step.sample
    return {
        "x": f"{step.left:.1f}",
        "width": f"{step.right - step.left:.1f}",
        "until": moment(sample.at + 1, "%Y-%m-%dT%H:%M:%S"),
        "values": f"{moment(sample.at, '%a %d %b %H:%M:%S')} · wait {span(sample.wait)} · "
        f"{sample.busy} of {sample.size} slots busy · {sample.queued:,} waiting, "
        f"{span(sample.backlog)} of work",
    }
