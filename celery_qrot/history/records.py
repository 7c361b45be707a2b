"""Writing down a tick."""

from collections.abc import Sequence
from typing import NamedTuple

from django.db import router, transaction

from ..models import Decision, Pool, Sample
from .status import Status

KEPT = {field.name for field in Decision._meta.fields} & Status.model_fields.keys()


class Record(NamedTuple):
    pool_id: int
    status: Status
    memory: str
    sample: Sample | None  # None leaves a gap.
    noteworthy: bool
    reached: tuple[float, int] | None  # An earlier decision's time, and the size that followed.


def save(records: Sequence[Record]) -> None:
    samples, decisions = [], []
    with transaction.atomic(router.db_for_write(Pool)):
        for pool_id, status, memory, sample, noteworthy, reached in records:
            Pool.objects.filter(pk=pool_id).update(
                ticked_at=status.at, status=status.model_dump_json(), memory=memory
            )
            if reached:
                Decision.objects.filter(pool=pool_id, at=reached[0]).update(reached=reached[1])
            if sample:
                sample.pool_id = pool_id
                samples.append(sample)
            if noteworthy:
                decisions.append(Decision(pool_id=pool_id, **status.model_dump(include=KEPT)))
        Sample.objects.bulk_create(samples)
        Decision.objects.bulk_create(decisions)
