"""One tick: observe, decide, resize, record."""

from .tick import Controller

__all__ = ["Controller"]
