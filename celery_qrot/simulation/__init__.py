"""Replays traces through the real tick and its rivals, against a model cluster."""
