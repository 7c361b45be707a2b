"""What set a decision's number."""

from enum import StrEnum


class Rule(StrEnum):
    # What the work calls for.
    IDLE = "idle"
    ORDINARY = "ordinary"
    DEADLINE = "deadline"
    PACE = "pace"
    BUSY = "busy"
    RESERVE = "reserve"
    FORECAST = "forecast"
    # Limits.
    MINIMUM = "minimum"
    MAXIMUM = "maximum"
    CORES = "cores"
    MEMORY = "memory"
    SATURATED = "saturated"
    SERIAL = "serial"
    BUDGET = "budget"
    # Overrides.
    SCHEDULED = "scheduled"
    FLOOR = "floor"
    PINNED = "pinned"
    PAUSED = "paused"
    # Reasons why the pool cannot move.
    MISSING = "missing"
    FIXED = "fixed"
    UNSAFE = "unsafe"
    ERROR = "error"


# The rules that hold work back, and the state that each one shows as.
HOLDS_BACK = {
    Rule.MAXIMUM: "at its limit",
    Rule.CORES: "cores full",
    Rule.MEMORY: "memory full",
    Rule.SATURATED: "saturated",
    Rule.SERIAL: "one at a time",
    Rule.BUDGET: "out of budget",
}
