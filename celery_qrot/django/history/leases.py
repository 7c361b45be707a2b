"""One controller decides for each pool at a time."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from django.db.models import Q
from django.db.models.functions import Now

from ...observing.membership import PoolMembers, covers
from ...recording.status import read_status
from ...text import digest
from ...tick import LONGEST_LEASE
from ..models import Pool


def claim(names: Collection[str], owner: str, seconds: float) -> list[Pool]:
    """Take or renew whichever of these pools are free, and return them all."""
    keys = {digest(name): name for name in names}
    pools = Pool.objects.filter(key__in=keys)
    if new := keys.keys() - set(pools.values_list("key", flat=True)):
        Pool.objects.bulk_create([Pool(key=k, name=keys[k]) for k in new], ignore_conflicts=True)
    free = Q(owner=owner) | Q(lease_until=None) | Q(lease_until__lt=Now())
    free |= Q(lease_until__gt=Now() + timedelta(seconds=2 * LONGEST_LEASE))  # A clock went back.
    pools.filter(free).update(owner=owner, lease_until=Now() + timedelta(seconds=seconds))
    return list(pools)


def inherit(pools: Sequence[PoolMembers], in_use: Collection[str]) -> None:
    """A pool that has only changed its name keeps its history and controls."""
    keys = {digest(pool.name): pool for pool in pools}
    stored = set(Pool.objects.filter(key__in=keys).values_list("key", flat=True))
    if not (new := {key: pool for key, pool in keys.items() if key not in stored}):
        return
    for row in Pool.objects.defer("memory").order_by("-ticked_at"):
        queues = [] if row.name in in_use else read_status(row.status, 0).queues
        for key, pool in new.items() if queues else ():
            if covers(pool.queues if pool.found else pool.settings.queues, queues):
                Pool.objects.filter(pk=row.pk).update(key=key, name=new.pop(key).name)
                break


def release(owner: str) -> None:
    Pool.objects.filter(owner=owner).update(owner="", lease_until=None)
