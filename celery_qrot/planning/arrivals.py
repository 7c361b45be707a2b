"""How fast work is arriving."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .demand import count_by_task
from .durations import Estimate
from .values import Arrivals, Observation, PoolLimits, Waiting

MOST_REMEMBERED = 24
SWING = 1.25  # Load up to this many times the usual is traffic's own swing, not a burst.


class Flow(NamedTuple):
    """Arrivals a second."""

    jobs: float = 0.0
    slots: float = 0.0  # Work, each job counted up to one target.
    prompt_slots: float = 0.0  # The part of it that falls within the coming target.
    certain_slots: float = 0.0  # The part of that which even a lull would bring.
    steady_slots: float = 0.0  # Work that has kept coming for too long to be one burst.
    swing_slots: float = 0.0  # The same, at the top of its recent swings.


def measure(
    limits: PoolLimits,
    seen: Observation,
    last_tick: float | None,
    waited_then: float,
    waiting: Sequence[Waiting],
    estimates: Mapping[str, Estimate],
) -> Arrivals:
    """What came since the last tick: new jobs that still wait, and those that came and went."""
    if last_tick is None or seen.now <= last_tick:
        return Arrivals()
    seconds = seen.now - last_tick
    new = count_by_task([job for job in waiting if job.ready_at >= last_tick])
    if started := sum(seen.started.values()):
        still_old = sum(job.jobs for job in waiting) - sum(new.values())
        passed_through = max(0.0, started - (waited_then - still_old))
        for task, jobs in seen.started.items():
            new[task] += jobs * min(1.0, passed_through / started)
    # A task that a worker gave back looks new on a broker that shows only a length.
    possible = max(0.0, started + sum(job.jobs for job in waiting) - waited_then)
    if started and (counted := sum(new.values())) > possible:
        new = {task: jobs * possible / counted for task, jobs in new.items()}
    total = work = capped = prompt = 0.0
    for task, jobs in new.items():
        estimate = estimates[task]
        total += jobs
        work += jobs * estimate.mean
        able = min(jobs, seen.rate_limits[task] * seconds) if task in seen.rate_limits else jobs
        capped += able * estimate.within(limits.target)
        prompt += able * estimate.within_if_arriving(limits.target)
    return Arrivals(seconds, total, work, capped, prompt)


def remember(limits: PoolLimits, past: Sequence[Arrivals], latest: Arrivals) -> list[Arrivals]:
    """Keep two targets' worth, newest first."""
    ticks = max(3, min(MOST_REMEMBERED, round(2 * limits.target / limits.interval)))
    return [latest, *past][:ticks] if latest.seconds else []


def flow(limits: PoolLimits, history: Sequence[Arrivals]) -> Flow:
    if not history:
        return Flow()
    prompt = [each.prompt_work / each.seconds for each in history]
    mean = statistics.fmean(prompt)
    noise = statistics.fmean([(rate - mean) ** 2 for rate in prompt]) ** 0.5
    capped = [each.capped_work / each.seconds for each in history]
    lasting = max(3, round(limits.target / 3 / limits.interval))
    padded = capped + [0.0] * (2 * lasting - len(capped))
    steady = max(statistics.median_low(padded), min(padded[:lasting]))
    return Flow(
        jobs=max(each.jobs / each.seconds for each in history),
        slots=_sustained(capped),
        prompt_slots=_sustained(prompt),
        certain_slots=max(0.0, min(prompt[0], mean - 3 * noise)),
        steady_slots=steady,
        swing_slots=max(steady, min(max(capped), SWING * steady)),
    )


def _sustained(rates: Sequence[float]) -> float:
    """Follow a fall at once, and a rise on its second tick: one burst is backlog, not a rate."""
    return min(rates[0], max(statistics.median_low(rates), rates[1])) if rates[1:] else 0.0
