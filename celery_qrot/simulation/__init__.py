"""Replays traces through the production planner and its rivals, with no broker."""
