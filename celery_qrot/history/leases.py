"""One controller decides for each pool at a time."""

from collections.abc import Collection
from datetime import timedelta

from django.db.models import Q
from django.db.models.functions import Now

from ..models import Pool
from ..text import digest


def claim(names: Collection[str], owner: str, seconds: float) -> list[Pool]:
    """Take or renew whichever of these pools are free, and return them all."""
    keys = {digest(name): name for name in names}
    pools = Pool.objects.filter(key__in=keys)
    if new := keys.keys() - set(pools.values_list("key", flat=True)):
        Pool.objects.bulk_create([Pool(key=k, name=keys[k]) for k in new], ignore_conflicts=True)
    free = Q(owner=owner) | Q(lease_until=None) | Q(lease_until__lt=Now())
    pools.filter(free).update(owner=owner, lease_until=Now() + timedelta(seconds=seconds))
    return list(pools)


def release(owner: str) -> None:
    Pool.objects.filter(owner=owner).update(owner="", lease_until=None)
