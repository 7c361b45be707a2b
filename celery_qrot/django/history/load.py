"""Jobs rebuilt from a pool's samples. Only totals are stored, so they are an approximation."""

from ...simulation.traces import MOST_JOBS, Job, TraceError
from ..models import Pool, Sample


def recorded_jobs(pool: Pool, since: float) -> list[Job]:
    samples = list(Sample.objects.filter(pool=pool, at__gte=since).order_by("at"))
    if sum(sample.arrived for sample in samples) > MOST_JOBS:
        raise TraceError(f"That is more than {MOST_JOBS:,} jobs. Choose fewer --hours.")
    # Work was estimated on arrival, but measured later: scale one to the other.
    estimated, measured = sum(s.arrived_work for s in samples), sum(s.worked for s in samples)
    scale = measured / estimated if measured and estimated else 1.0
    jobs, carried = [], 0.0
    for sample in samples:
        count, carried = divmod(carried + sample.arrived, 1)
        for index in range(int(count)):
            duration = sample.arrived_work / sample.arrived * scale
            at = sample.at - sample.seconds * (1 - index / count)
            jobs.append(Job(at, f"about {duration:.0e} s", duration))
    return sorted(jobs)
