"""Making outside text safe to store and show."""

import hashlib
import re
from collections.abc import Iterable

LONGEST_NAME = 255
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_URL_SECRET = re.compile(r"(?<=://)[^/\s]*(?=@)|(?<=token=)[^&\s]+")


def printable(text: str, limit: int = LONGEST_NAME) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text[:limit])


def digest(name: str) -> str:
    """A database key for a name. MySQL would treat names that differ in case as one."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return _URL_SECRET.sub("***", text)


def describe(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """One line on an error, without credentials."""
    line = redact(str(error), secrets).strip().partition("\n")[0]
    return printable(f"{type(error).__name__}: {line}" if line else type(error).__name__)


def span(seconds: float) -> str:
    """At least two significant digits, so that times which differ also read differently."""
    for unit, length, least in (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 10)):
        if (amount := seconds / length) >= least:
            return f"{amount:,.0f} {unit}" if amount >= 10 else f"{amount:.2g} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{round(seconds, 3):.2g} s"
