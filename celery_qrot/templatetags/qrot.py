from datetime import datetime

from django import template
from django.utils import timezone

from .. import text

register = template.Library()
register.filter("span", text.span)


@register.filter
def moment(seconds: float, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(seconds, timezone.get_current_timezone()).strftime(pattern)
