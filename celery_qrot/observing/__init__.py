"""The first step of a tick: what the workers and the broker show, as values."""
