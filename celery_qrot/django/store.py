"""The tick's store, on the ORM."""

import time
from collections.abc import Collection, Mapping, Sequence

from ..config import Config
from ..observing.membership import PoolMembers
from ..pool_plan import Controls
from ..recording.store import Batch, Lease, Stored
from ..tick import WATCHED_FOR
from . import private, settings
from .history import leases, records, retention, tasks
from .history.writing import write
from .models import CachedValue, Pool


class DatabaseStore:
    def __init__(self, config: Config) -> None:
        self._config = config

    def load(self, known: Mapping[str, float] | None) -> Stored:
        if settings.is_private():
            private.migrate()
        recent = Pool.objects.filter(ticked_at__gt=time.time() - WATCHED_FOR)
        times = dict(recent.values_list("name", "ticked_at"))
        changed = [name for name, at in times.items() if at != (known or {}).get(name)]
        if known is not None and not changed:
            return Stored()
        states = {n: text for n, text in recent.values_list("name", "memory") if n in changed}
        cached = CachedValue.objects.filter(key="appsignal").values_list("value", flat=True)
        return Stored(times, states, tasks.load(), cached.first())

    def claim(
        self, pools: Sequence[PoolMembers], in_use: Collection[str], owner: str, seconds: float
    ) -> Mapping[str, Lease]:
        def claim() -> list[Pool]:
            leases.inherit(pools, in_use)
            return leases.claim([pool.name for pool in pools], owner, seconds)

        return {
            row.name: Lease(
                row.owner,
                Controls(row.paused, row.pinned_size, row.pinned_floor, row.pinned_until),
                row.memory,
                row.status,
            )
            for row in write(claim)
        }

    def save(self, batch: Batch) -> None:
        def save() -> dict[str, int]:
            tasks.save(batch.tasks, batch.now)
            if batch.appsignal:
                CachedValue(key="appsignal", value=batch.appsignal).save()
            return records.save(batch.records, batch.incidents)

        ids, days = write(save), self._config.history_days
        if due := [ids[record.name] for record in batch.records if record.tidy]:
            for pool_id in due:
                retention.tidy_pool(pool_id, batch.now, days)
            retention.tidy_rest(batch.now, days)

    def release(self, owner: str) -> None:
        write(lambda: leases.release(owner))
