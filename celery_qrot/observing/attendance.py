"""Who has answered, and who is missing. Silence means unknown, not idle."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .membership import PoolMembers
from .survey import Survey

PAGES_REMEMBERED_FOR = 900  # Longer than workers keep pages, so none is counted twice.
BUDGETED_FOR = 300  # A silent worker may be frozen, or finishing tasks in a warm shutdown.


class LastSeen(NamedTuple):
    at: float
    boot: str = ""
    limit: int = 0
    live: int = 0


@dataclass(frozen=True)
class Attendance:
    workers: Mapping[str, LastSeen] = field(default_factory=dict)
    pages: Mapping[str, tuple[int, float]] = field(default_factory=dict)  # By boot id, and when.


class Absence(NamedTuple):
    why: str = ""  # Empty if everyone is there.
    slots: int = 0  # What silent workers may be using.
    slots_for_budget: int = 0
    silent: bool = False


def take(
    past: Attendance,
    pool: PoolMembers,
    survey: Survey,
    answered: Collection[str],
    leaving: Collection[str],
    now: float,
    stale_after: float,
) -> tuple[Absence, Attendance]:
    """`answered` has all pools' workers' names and boot ids, `leaving` the ones that we removed."""
    pages = {b: seen for b, seen in past.pages.items() if now - seen[1] < PAGES_REMEMBERED_FOR}
    pages |= {worker.boot: (worker.page, now) for worker in pool.workers}
    absent = {
        name: seen
        for name, seen in past.workers.items()
        if name not in answered
        and seen.boot not in answered
        and seen.boot not in leaving
        and 0 <= now - seen.at < max(BUDGETED_FOR, stale_after)
    }
    present = {w.name: LastSeen(now, w.boot, w.occupied, w.live) for w in pool.workers}
    silent = sorted(name for name, seen in absent.items() if now - seen.at < stale_after)
    slots = sum(absent[name].limit for name in silent)
    longer = sum(seen.live for seen in absent.values() if now - seen.at >= stale_after)
    absence = Absence(_why(pool, survey, silent), slots, slots + longer, bool(silent))
    return absence, Attendance({**absent, **present}, pages)


def _why(pool: PoolMembers, survey: Survey, silent: list[str]) -> str:
    if survey.error:
        return survey.error
    if silent:
        return f"{silent[0]}{f' and {len(silent) - 1} more' if silent[1:] else ''} did not answer"
    if pool.workers or pool.settings.scaler:
        return ""
    if not survey.possible:
        return "remote control is off or the broker has none, so only a SCALER can resize"
    if survey.without_plugin:
        return f"{min(survey.without_plugin)} lacks celery_qrot, and no other worker answered"
    if any(share == 0 for share in pool.shares.values()):
        return f"no worker consumes exactly {', '.join(pool.queues)}"
    return "no worker answered"
