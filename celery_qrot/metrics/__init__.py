"""Prometheus metrics that count time while it passes."""

from .tracer import trace

__all__ = ["trace"]
