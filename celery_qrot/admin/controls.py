"""Pausing and pinning a pool."""

import time
from typing import Any

from django import forms

from ..history.status import Status
from ..models import Pool
from ..templatetags.qrot import moment

LOCAL_TIME = "%Y-%m-%dT%H:%M"
Change = tuple[dict[str, Any], str]  # The fields to set, and the line for the admin log.

UNPINNED = {"pinned_size": None, "pinned_floor": None, "pinned_until": 0}
BUTTONS: dict[str, Change] = {
    "pause": ({"paused": True}, "Paused."),
    "resume": ({"paused": False}, "Resumed."),
    "unpin": (UNPINNED, "Removed the pin."),
}


class PinForm(forms.Form):
    kind = forms.ChoiceField(label="Keep", choices=[("size", "exactly"), ("floor", "at least")])
    slots = forms.IntegerField(min_value=0, max_value=100_000)
    until = forms.DateTimeField(
        initial=lambda: moment(time.time() + 3600, LOCAL_TIME),
        widget=forms.DateTimeInput({"type": "datetime-local"}),
    )

    def __init__(self, status: Status, data: Any = None) -> None:
        super().__init__(data, initial={"slots": status.current}, label_suffix="")
        self._status = status

    def clean_slots(self) -> int:
        least, most = self._status.minimum, self._status.maximum
        if most and not least <= self.cleaned_data["slots"] <= most:
            raise forms.ValidationError(f"Choose from {least} to {most}, the pool's bounds.")
        return self.cleaned_data["slots"]

    def clean_until(self) -> float:
        until = self.cleaned_data["until"]
        if not 1970 < until.year < 3000 or until.timestamp() <= time.time():
            raise forms.ValidationError("Choose a time in the future.")
        return until.timestamp()

    def change(self) -> Change:
        kind, slots, until = (self.cleaned_data[name] for name in self.fields)
        fields = {**UNPINNED, f"pinned_{kind}": slots, "pinned_until": until}
        return fields, f"Pinned the {kind} at {slots} until {moment(until)}."


def pin_in_force(pool: Pool, now: float) -> str:
    if pool.pinned_until <= now:
        return ""
    amount = f"at least {pool.pinned_floor}" if pool.pinned_size is None else pool.pinned_size
    return f"Pinned at {amount} until {moment(pool.pinned_until, '%Y-%m-%d %H:%M')}."
