"""Applying a size: to workers' own pools, or to a platform's replicas."""

from .base import CannotShrink, ReplicaScaler

__all__ = ["CannotShrink", "ReplicaScaler"]
