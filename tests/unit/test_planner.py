from dataclasses import replace
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from celery_qrot.planning import planner
from celery_qrot.planning.advice import Span, advise
from celery_qrot.planning.budget import Claim, share_budget
from celery_qrot.planning.durations import Estimate
from celery_qrot.planning.foresight import Calendar
from celery_qrot.planning.limits import Bound, Constraints, limit
from celery_qrot.planning.planner import Memory
from celery_qrot.planning.rules import Rule
from celery_qrot.planning.sharing import share
from celery_qrot.planning.values import (
    Arrivals,
    Observation,
    PoolLimits,
    Proposal,
    Running,
    Waiting,
    Worker,
)

NOW = 1000.0
SPEC = PoolLimits(target=30, minimum=1, maximum=500, on_demand=False)
PROCESSES = replace(SPEC, on_demand=True)
SECONDS = {"quick": 0.3, "slow": 20, "hour": 3600}


def waiting(jobs, task="quick", waited=0, target=30):
    return Waiting(task, jobs, NOW - waited, target)


def scene(*queued, size=1, running=(), held=(), **more):
    estimates = {task: Estimate().learn([(seconds, 100)]) for task, seconds in SECONDS.items()}
    worker = Worker("w", size, 1, 500, [Running(*each) for each in running], held)
    return Observation(NOW, size, estimates, [worker], queued, **more)


def plan(seen, spec=SPEC, memory=None, missing=""):
    planned, _ = planner.plan(spec, seen, memory or Memory(), Calendar())
    proposal = limit(planned.proposal, spec, Constraints(seen.current, missing))
    return SimpleNamespace(
        desired=proposal.slots, why=proposal.why, claims=planned.claims, **vars(planned.backlog)
    )


def test_ordinary_traffic_is_allowed_its_long_jobs_its_load_and_room_for_noise():
    steady = Memory(NOW - 5, 0, [Arrivals(5, 80, 80, 80, 80)] * 12)
    assert plan(scene(), PROCESSES).desired == 8
    assert plan(scene(running=[("hour", 1)] * 3), PROCESSES).desired == 3 + 8
    assert plan(scene(), PROCESSES, steady).desired == 16 + 12 + 8


def test_a_burst_that_takes_two_ticks_to_publish_is_a_backlog_and_not_a_load():
    halfway = Memory(NOW - 5, 3750, [Arrivals(5, 3750, 1125, 1125, 1100), Arrivals(5)])
    assert plan(scene(waiting(3750, waited=6), waiting(3750)), PROCESSES, halfway).desired < 110


def test_the_formula_is_the_plain_rule_of_thumb():
    decision = plan(scene(waiting(7500)))
    assert decision.formula == 75
    assert 75 <= decision.desired < 110


def test_the_reason_is_a_sentence_with_the_inputs():
    decision = plan(scene(waiting(500, waited=23), size=4))
    assert decision.why == "the next 500 tasks (about 150 s of work) must start within 7 s"


def test_a_pool_does_not_shrink_under_tasks_that_are_nearly_due():
    assert plan(scene(waiting(100, waited=28.5), size=80), PROCESSES).desired == 80


def test_a_backlog_is_divided_by_the_time_left():
    assert plan(scene(waiting(1000, waited=20))).desired > 3 * plan(scene(waiting(1000))).formula


def test_an_hour_long_job_adds_at_most_one_slot():
    without = plan(scene(waiting(1000))).desired
    assert plan(scene(waiting(1, "hour"), waiting(1000))).desired - without in (0, 1)
    assert plan(scene(waiting(1, "hour"))).desired == 1


def test_ten_thousand_tasks_get_full_size_in_one_tick():
    assert plan(scene(waiting(10_000)), replace(SPEC, maximum=100)).desired == 100


def test_there_are_never_more_slots_than_jobs():
    assert plan(scene(waiting(5, "hour", waited=500))).desired == 5


def test_rate_limited_tasks_need_only_the_slots_that_their_rate_can_fill():
    assert plan(scene(waiting(10_000, "slow"), rate_limits={"slow": 0.5})).desired <= 11


def test_an_eta_is_prepared_for_only_when_it_is_near():
    assert plan(scene(held=[waiting(50, "slow", waited=-600)])).desired == 1
    assert plan(scene(held=[waiting(50, "slow", waited=-3)])).desired >= 25


def test_jobs_that_outlast_their_estimate_grow_the_pool():
    fresh, overdue = (
        plan(scene(waiting(100), size=3, running=[("quick", age)] * 3)) for age in (0.1, 8)
    )
    assert overdue.desired > 10 * fresh.desired


def test_capacity_that_is_starting_is_not_asked_for_twice():
    spec = replace(SPEC, target=120, interval=15, startup=30)
    first = plan(scene(waiting(3000, target=120)), spec).desired
    later = scene(
        waiting(2950, waited=15, target=120), size=first, starting=[NOW + 15] * (first - 1)
    )
    assert plan(later, spec).desired <= first + 1


def test_prefetched_work_goes_to_the_worker_that_holds_it():
    seen = scene(held=[waiting(500)])
    seen = replace(seen, current=2, workers=[Worker("idle", 1, 1, 500), *seen.workers])
    decision = plan(seen)
    assert decision.queued == 500
    sizes = share(decision.desired, {"idle": 1, "w": 1}, {"idle": 500, "w": 500}, decision.claims)
    assert sizes["idle"] == 1
    assert sizes["w"] >= 5


tasks = st.sampled_from(sorted(SECONDS))
ages = st.floats(0, 200)
jobs = st.builds(waiting, st.integers(1, 5000), tasks, ages, st.sampled_from([30, 300]))
scenes = st.builds(
    lambda queued, size, running, held: scene(
        *sorted(queued, key=lambda job: job.ready_at), size=size, running=running[:size], held=held
    ),
    st.lists(jobs, max_size=5),
    st.integers(1, 200),
    st.lists(st.tuples(tasks, ages), max_size=8),
    st.lists(jobs, max_size=2),
)
specs = st.builds(
    lambda low, room, *rest: PoolLimits(30, low, max(1, low + room), *rest),
    st.integers(0, 20),
    st.integers(0, 480),
    st.sampled_from([1, 5, 15, 60]),
    st.sampled_from([0.1, 5, 30]),
    st.just(1),
    st.booleans(),
)
memories = st.builds(
    lambda rates: Memory(NOW - 5, 0, [Arrivals(5, 5 * r, 5 * r, 5 * r, 4 * r) for r in rates]),
    st.lists(st.floats(0, 100), max_size=6),
)


@given(scenes, specs, memories, st.sampled_from(["", "a worker is silent"]))
def test_a_decision_is_always_within_bounds(seen, spec, memory, missing):
    assert spec.minimum <= plan(seen, spec, memory, missing).desired <= spec.maximum


@given(scenes, specs, memories, st.integers(0, 5), st.integers(1, 5000))
def test_more_waiting_work_never_means_fewer_slots(seen, spec, memory, index, extra):
    more = [*seen.queued, waiting(0)]
    index %= len(more)
    more[index] = more[index]._replace(jobs=more[index].jobs + extra)
    more = replace(seen, queued=[job for job in more if job.jobs])
    assert plan(more, spec, memory).desired >= plan(seen, spec, memory).desired


@given(scenes, specs, memories)
def test_missing_information_never_shrinks(seen, spec, memory):
    decision = plan(seen, spec, memory, "a worker is silent")
    assert decision.desired >= min(seen.current, spec.maximum)


ranges = st.tuples(st.integers(1, 4), st.integers(0, 20), st.integers(0, 30))


@given(st.integers(0, 100), st.lists(ranges, min_size=1, max_size=6))
def test_shares_add_up_and_respect_each_workers_range(total, ranges):
    least = {str(i): low for i, (low, _, _) in enumerate(ranges)}
    most = {str(i): low + room for i, (low, room, _) in enumerate(ranges)}
    sizes = share(total, least, most, [{str(i): need for i, (*_, need) in enumerate(ranges)}])
    assert all(least[name] <= sizes[name] <= most[name] for name in least)
    assert sum(sizes.values()) == max(sum(least.values()), min(sum(most.values()), total))


bounds = st.none() | st.builds(Bound, st.integers(0, 99), st.sampled_from(Rule), st.just(""))
pools = st.tuples(
    st.sampled_from([1, 4]),
    st.integers(1, 15),
    st.integers(0, 99),
    st.floats(0, 600),
    bounds,
    bounds,
)


@given(
    st.integers(0, 60), st.lists(st.lists(pools, min_size=3, max_size=3), min_size=1, max_size=8)
)
def test_the_budget_and_the_bounds_hold_at_every_tick_and_no_pool_starves(spare, ticks):
    steps = [step for step, *_ in ticks[0]]
    budget, occupied = sum(steps) + spare, dict(enumerate(steps))
    for tick in ticks:
        claims = {}
        for name, (_, most, wanted, time_left, floor, exact) in enumerate(tick):
            limits = PoolLimits(30, steps[name], most * steps[name], step=steps[name])
            constraints = Constraints(occupied[name], floor=floor, exact=exact)
            proposal = limit(Proposal(wanted, wanted // 2, Rule.PACE, ""), limits, constraints)
            claims[name] = Claim(proposal, steps[name], occupied[name], steps[name], time_left)
        granted = share_budget(budget, 0, claims)
        # Slots that one pool gives up are still in use while another grows.
        assert sum(max(occupied[name], each.most) for name, each in granted.items()) <= budget
        for name, each in granted.items():
            assert steps[name] <= each.slots <= each.most <= tick[name][1] * steps[name]
        occupied = {name: each.most for name, each in granted.items()}


def test_a_binding_budget_goes_to_whoever_would_be_late_first():
    def claim(needed, time_left):
        return Claim(Proposal(needed, needed, Rule.DEADLINE, ""), 1, 1, 1, time_left)

    granted = share_budget(24, 0, {"bulk": claim(100, 500), "urgent": claim(15, 3)})
    assert (granted["urgent"].slots, granted["bulk"].slots) == (15, 9)
    assert granted["bulk"].rule is Rule.BUDGET


def test_advice_asks_for_no_more_than_a_pool_was_seen_to_be_on_time_with():
    guessed = [Span(1, 700, 800, 24, 700, 0), *[Span(1, 0, 0, 2, 0, 0)] * 60]
    assert advise(guessed, 10, 24, 1) == (24, 10)
    assert advise([guessed[0]._replace(late=300), *guessed[1:]], 10, 24, 1) == (80, 45)
