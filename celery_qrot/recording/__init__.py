"""The last step of a tick: statuses, history and incidents, and where they are kept."""
