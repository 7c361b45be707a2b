"""Replicas that take longer to start than tasks may wait."""

import random
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import accumulate
from zoneinfo import ZoneInfo

import pytest

from celery_qrot.planning import rhythms
from celery_qrot.planning.foresight import Calendar
from celery_qrot.planning.rules import Rule
from celery_qrot.planning.surges import Surge
from celery_qrot.simulation.policies import Qrot
from celery_qrot.simulation.replay import replay, smallest_static
from celery_qrot.simulation.traces import Job
from celery_qrot.state import dump_state, load_state

from ..benchmarks import workloads
from ..benchmarks.foresight import SLOW, late_after, without_forecasts
from ..benchmarks.workloads import HOUR, batches
from .test_simulation import Watched

ZONE = ZoneInfo("Europe/Amsterdam")
both_views = pytest.mark.parametrize("setup", [SLOW, replace(SLOW, broker="rabbitmq")], ids="Rr")


def forecasts(policy):
    """How many times capacity was held for an expected surge."""
    rules = [proposal.rule is Rule.FORECAST for proposal in policy.proposals]
    return sum(now and not any(rules[max(0, n - 12) : n]) for n, now in enumerate(rules))


@both_views
@pytest.mark.parametrize("period", [1111, 1800])
def test_a_recurring_batch_is_on_time_from_its_fourth_run_for_far_less_than_a_fixed_pool(
    setup, period
):
    times = [1000 + period * n for n in range(7)]
    jobs = sorted(batches(random.Random(3), times))
    result = replay(policy := Watched(jobs, setup))
    assert late_after(policy, times[2] + 300) <= 0.01 < result.late_share
    assert result.cost_ratio < smallest_static(jobs, setup).cost_ratio / 2.5
    assert any(f"comes every {period / 60:.0f} min" in each.why for each in policy.proposals)


def test_a_rhythm_that_stops_is_paid_for_three_more_times():
    jobs = sorted(batches(random.Random(3), [1000 + 600 * n for n in range(6)]))
    replay(policy := Watched([*jobs, *(Job(at, "mail", 1) for at in range(5000, 9000, 60))], SLOW))
    assert forecasts(policy) == 3 + 3
    assert max(policy.sizes[-400:]) == 4


def test_bursts_at_random_times_are_not_taken_for_a_rhythm():
    rng = random.Random(3)
    jobs = sorted(batches(rng, list(accumulate(rng.expovariate(1 / 900) for _ in range(20)))))
    assert replay(Qrot(jobs, SLOW)).cost_ratio <= 1.03 * without_forecasts(jobs, SLOW).cost_ratio


def announced(*days):
    """After surges at nine on these days of March 2027, whose 28th begins summer time."""
    surges = [
        Surge(datetime(2027, 3, d, 9, tzinfo=ZONE).timestamp(), 30, 900, 25, True) for d in days
    ]
    expected = list(rhythms.announce(surges[-1], surges[:-1], 5, ZONE))
    times = [datetime.fromtimestamp(each.at, ZONE) + timedelta(seconds=1) for each in expected]
    return {each.when for each in expected}, [f"{time:%a %H:%M}" for time in times]


def test_a_daily_rush_keeps_its_hour_through_daylight_saving():
    assert announced(25, 26, 27) == (
        {"at 09:00 every day"},
        ["Sun 09:00", "Mon 09:00", "Tue 09:00"],
    )


@pytest.mark.parametrize(("shift", "found"), [(0, True), (1000, False)])
def test_three_days_make_a_rhythm_among_other_rushes_but_not_among_chance_surges(shift, found):
    others = [day * (86400 + shift) + 900 * n**2 for day in range(3) for n in range(1, 8)]
    times = sorted([*others, *(day * 86400 + 70_000 for day in range(3))])
    *earlier, latest = (Surge(1.8e9 + at, 30, 900, 25, True) for at in times)
    assert bool(list(rhythms.announce(latest, earlier, 5, ZONE))) == found


def test_a_rush_that_rests_at_weekends_is_not_expected_then():
    assert announced(18, 19, 22)[0] == {"at 09:00 on weekdays"}
    week = announced(19, 22, 23, 24, 25, 26)
    assert week == ({"at 09:00 on weekdays"}, ["Mon 09:00", "Tue 09:00", "Wed 09:00"])


def test_what_follows_a_beat_entry_moves_with_its_schedule():
    times = [1000, 1900, 2800, 3250, 5000]  # Its schedule changes twice.
    policy = Watched(sorted(batches(random.Random(3), times)), SLOW)
    offset = policy.cluster.clock() - policy.model.now

    def calendar(now):
        return Calendar(
            due={"digest": min((t + offset for t in times if t + offset > now), default=1e10)}
        )

    policy.cluster.calendar = calendar
    replay(policy)
    assert late_after(policy, times[1] + 300) <= 0.01
    assert forecasts(policy) == 3
    assert any(each.why.endswith("after beat runs digest") for each in policy.proposals)


@both_views
@pytest.mark.parametrize("shape", [workloads.steady, workloads.wave, workloads.mix_shift])
def test_unforeseen_load_is_on_time_for_no_more_than_the_best_fixed_pool(setup, shape):
    jobs = sorted(shape(random.Random(3), 4 * HOUR))
    result = replay(Qrot(jobs, setup))
    assert result.late_share <= 0.01
    assert result.cost_ratio <= 1.05 * smallest_static(jobs, setup).cost_ratio
    assert result.launches <= 4 * 60  # A few busy ticks do not start many replicas.


def test_at_zero_replicas_one_is_kept_while_sparse_tasks_keep_coming():
    jobs = list(
        workloads.stream(random.Random(3), "mail", 1 / 120, workloads.around(1), end=4 * HOUR)
    )
    replay(policy := Watched(jobs, replace(SLOW, minimum=0)))
    assert late_after(policy, HOUR / 2) == 0
    assert max(policy.sizes[400:]) == 4


def test_what_was_learned_survives_a_restart_and_stays_small():
    times = [1000 + 150 * n for n in range(200)]
    replay(policy := Qrot(sorted(batches(random.Random(3), times, size=100)), SLOW))
    stored = dump_state(policy.last.state)
    assert len(stored) < 25_000
    assert dump_state(load_state(stored)) == stored
    assert load_state(stored).planner.foresight.surges[-1].period == pytest.approx(150, abs=3)
