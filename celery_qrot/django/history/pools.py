"""The pools that pages, commands and metrics show."""

from ...recording.status import Status, read_status
from ...state import stale_after
from ..models import Pool
from ..settings import config

PASSED_OVER_AFTER = 120


def current_pools(now: float) -> list[tuple[Pool, Status]]:
    """The named pools, and the found ones that are still ticked. If ticks stop, the last stay."""
    rows = Pool.objects.defer("memory")
    times = dict(Pool.objects.values_list("name", "ticked_at"))
    newest, named = min(now, max(times.values(), default=0)), config().pools
    recent = rows.filter(ticked_at__gt=max(0, newest - 3600)) | rows.filter(name__in=named)
    pools = {name: (Pool(name=name), read_status("", now)) for name in named}
    retired: dict[str, tuple[Pool, Status]] = {}
    for pool in recent:
        last = read_status(pool.status, pool.ticked_at)
        passed_over = newest - pool.ticked_at > PASSED_OVER_AFTER + stale_after(last.interval)
        if pool.name in named or not passed_over:
            shelf = retired if last.state == "retired" else pools
            shelf[pool.name] = pool, read_status(pool.status, now)
    return [each for _, each in sorted((pools or retired).items(), key=lambda item: item[0])]
