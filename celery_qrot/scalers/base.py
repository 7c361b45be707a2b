"""What a platform must offer to have its replicas scaled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import Any

TIMEOUT = 5  # For each call to a platform. Kubernetes clients up to 35 ignore a float.


class CannotShrink(Exception):
    """Raised by `scale` when a busy replica might go. The message is shown as the reason."""


class ReplicaScaler(ABC):
    """Built from the pool's OPTIONS. Exceptions are recorded, and the next tick tries again."""

    delay = 0.0  # How long after `scale` the platform may still act on the count before it.
    tolerance = 0.0  # The platform ignores changes within this share of its count.

    @abstractmethod
    def count(self) -> int | None:
        """How many replicas the platform has been asked for, or None if it cannot say."""

    @abstractmethod
    def scale(self, count: int, leaving: Sequence[str]) -> None:
        """Ask for `count` replicas. Those named in `leaving` are drained, and must go first."""

    def removal_order(self, replicas: Sequence[str]) -> Sequence[str] | None:
        """The order in which replicas would go, or None if the platform picks as it likes.

        `replicas` is idlest first, which suits a platform that can stop any one of them.
        """
        return replicas

    def unstarted(self) -> int:
        """How many replicas are known to have no process yet, and would go before all others."""
        return 0


def highest_number_first(replicas: Sequence[str], prefix: str) -> list[str]:
    numbers = [name.removeprefix(prefix) for name in replicas]
    if not all(number.isdecimal() for number in numbers):
        raise CannotShrink(f"some workers are not on replicas named {prefix}N")
    return [prefix + number for number in sorted(numbers, key=int, reverse=True)]


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(f"{module} is missing: install celery-qrot's [{extra}] extra") from None
