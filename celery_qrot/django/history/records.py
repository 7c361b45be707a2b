"""Writing down a tick."""

from collections.abc import Sequence

from ...recording import incidents
from ...recording.records import Record
from ...recording.status import Status
from ...state import dump_state
from ...text import digest
from ..models import Decision, Incident, Pool, Sample
from . import waits

KEPT = {field.name for field in Decision._meta.fields} & Status.model_fields.keys()


def save(records: Sequence[Record], changed: Sequence[incidents.Incident]) -> dict[str, int]:
    """Returns the pools' ids."""
    keys = {digest(each) for each in (*(r.name for r in records), *(i.pool for i in changed))}
    ids = dict(Pool.objects.filter(key__in=keys).values_list("name", "pk"))
    samples, decisions = [], []
    for record in records:
        pool_id, status = ids[record.name], record.status
        Pool.objects.filter(pk=pool_id).update(
            ticked_at=status.at, status=status.model_dump_json(), memory=dump_state(record.state)
        )
        if record.reached:
            at, size = record.reached
            Decision.objects.filter(pool=pool_id, at=at).update(reached=size)
        if record.sample:
            samples.append(Sample(pool_id=pool_id, **record.sample))
        if record.noteworthy:
            decisions.append(Decision(pool_id=pool_id, **status.model_dump(include=KEPT)))
        waits.add(pool_id, record.started, record.late, status.at)
    Sample.objects.bulk_create(samples)
    Decision.objects.bulk_create(decisions)
    for pool, kind, summary, opened_at, closed_at in (i for i in changed if i.pool in ids):
        facts = {"kind": kind, "summary": summary, "closed_at": closed_at}
        Incident.objects.update_or_create(facts, pool_id=ids[pool], opened_at=opened_at)
    return ids
