"""Figures as words, for pages and commands alike."""

from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone

from ...text import span
from ..settings import command

register = template.Library()
register.filter("span", span)
register.simple_tag(command, name="qrot_command")


@register.filter
def moment(seconds: float, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return datetime.fromtimestamp(seconds, timezone.get_current_timezone()).strftime(pattern)


@register.filter
def wait(seconds: float | None) -> str:
    return "unknown" if seconds is None else span(seconds)


@register.filter
def ago(seconds: float | None) -> str:
    return "unknown" if seconds is None else f"{span(seconds)} ago"


@register.filter
def savings(report: dict[str, Any]) -> str:
    megabytes = report["memory_saved_mb"]
    memory = f", and on average {megabytes:,.0f} MB of memory" if megabytes else ""
    return (
        f"Used {report['slot_hours']:,.2f} slot-hours. Against a pool held at its maximum, that "
        f"saved {report['slot_hours_saved']:,.2f}{memory}."
    )


@register.filter
def recommendation(report: dict[str, Any]) -> str:
    if not report["recommended_maximum"]:
        return "Too little has been recorded to recommend a target or a maximum."
    return (
        f"By a replay of its busiest hours, the {span(report['target'])} target needs a maximum of "
        f"about {report['recommended_maximum']}, and today's maximum of {report['maximum']} can "
        f"keep a target of about {span(report['recommended_target'])}."
    )
