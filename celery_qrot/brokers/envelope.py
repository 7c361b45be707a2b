"""The few facts that we read from a stored message. Its body is never unpickled."""

import base64
from datetime import datetime
from typing import Any

from pydantic_core import from_json

from .. import stamp
from ..planning.backlog import Message
from ..text import printable

LARGEST_BODY = 100_000


def parse(raw: bytes) -> Message:
    """Whatever cannot be understood counts as one task of unknown kind and age."""
    try:
        return read(from_json(raw, cache_strings="keys"))
    except ValueError:
        return Message()


def read(envelope: Any) -> Message:
    try:
        headers = facts = envelope["headers"] or {}
        if "task" not in headers:  # Protocol 1 keeps them in the body.
            readable = (
                envelope["content-type"] == "application/json" and "compression" not in headers
            )
            readable = readable and len(envelope["body"]) < LARGEST_BODY
            facts = from_json(base64.b64decode(envelope["body"])) if readable else {}
        return Message(
            printable(facts.get("task", "")),
            stamp.read(headers),
            _timestamp(facts.get("eta")),
            _timestamp(facts.get("expires")),
            stamp.was_returned(headers, {}),
        )
    except ValueError, TypeError, KeyError, AttributeError:
        return Message()


def _timestamp(text: Any) -> float | None:
    if not text:
        return None
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError, TypeError, OverflowError:
        return None
