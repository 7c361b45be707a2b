"""Pausing and pinning a pool."""

import time
from typing import Any

from django import forms
from django.utils import timezone

from ...recording.status import Status
from ...text import digest, span
from ..models import Pool
from ..templatetags.qrot import moment

Change = tuple[dict[str, Any], str]  # The fields to set, and the line for the admin log.

CONTROLS = ("paused", "pinned_size", "pinned_floor", "pinned_until")
UNPINNED = {"pinned_size": None, "pinned_floor": None, "pinned_until": 0}
BUTTONS: dict[str, Change] = {
    "pause": ({"paused": True}, "Paused."),
    "resume": ({"paused": False}, "Resumed."),
    "unpin": (UNPINNED, "Removed the pin."),
}
DURATIONS = (900, 3600, 4 * 3600, 86400, 7 * 86400)


class PinForm(forms.Form):
    kind = forms.ChoiceField(label="Keep", choices=[("size", "exactly"), ("floor", "at least")])
    slots = forms.IntegerField(min_value=0, max_value=100_000)
    duration = forms.TypedChoiceField(
        label="For",
        choices=[(each, span(each).replace("60 min", "1 h")) for each in DURATIONS],
        coerce=int,
        initial=3600,
        required=False,
    )
    until = forms.DateTimeField(
        required=False, widget=forms.DateTimeInput({"type": "datetime-local"})
    )

    def __init__(self, pool: Pool, status: Status, data: Any = None) -> None:
        initial = {"kind": "size", "slots": status.current or None}
        if pool.pinned_until > time.time():
            kind = "floor" if pool.pinned_size is None else "size"
            initial = {"kind": kind, "slots": getattr(pool, f"pinned_{kind}")}
        super().__init__(data, initial=initial, label_suffix="")
        self.fields["until"].label = f"Or until ({timezone.get_current_timezone_name()} time)"
        self._status = status

    def clean_slots(self) -> int:
        least, most = self._status.minimum, self._status.maximum
        if not most:
            raise forms.ValidationError("The pool's bounds are unknown until a worker answers.")
        if not least <= self.cleaned_data["slots"] <= most:
            raise forms.ValidationError(f"Choose from {least} to {most}, the pool's bounds.")
        return self.cleaned_data["slots"]

    def clean_until(self) -> float:
        if not (until := self.cleaned_data["until"]):
            return time.time() + (self.cleaned_data.get("duration") or 3600)
        if not 1970 < until.year < 3000 or until.timestamp() <= time.time():
            raise forms.ValidationError(
                f"Choose a time in the future. It is now {moment(time.time())}."
            )
        return until.timestamp()

    def change(self) -> Change:
        kind, slots, _, until = (self.cleaned_data[name] for name in self.fields)
        fields = {**UNPINNED, f"pinned_{kind}": slots, "pinned_until": until}
        return fields, f"Pinned the {kind} at {slots} until {moment(until)}."


def fingerprint(pool: Pool) -> str:
    """Sent with each form, so that an old page cannot undo what someone has since done."""
    return digest(repr([getattr(pool, name) for name in CONTROLS]))[:12]


def pin_in_force(pool: Pool, now: float) -> str:
    if pool.pinned_until <= now:
        return ""
    amount = f"at least {pool.pinned_floor}" if pool.pinned_size is None else pool.pinned_size
    return f"Pinned at {amount} until {moment(pool.pinned_until, '%Y-%m-%d %H:%M %Z')}"


def when_effective(pool: Pool, status: Status, fields: dict[str, Any]) -> str:
    if pool.paused and "paused" not in fields:
        return "The pool is paused, so that takes effect when it is resumed."
    if status.state == "stale":
        return "That takes effect when ticks come again."
    return (
        "This is a dry run, so nothing is resized."
        if status.dry_run
        else "That takes effect at the next tick."
    )
