from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from celery_qrot.planning.durations import Estimate
from celery_qrot.planning.planner import decide
from celery_qrot.planning.sharing import share
from celery_qrot.planning.values import (
    Arrivals,
    Memory,
    Observation,
    Running,
    Spec,
    Waiting,
    Worker,
)

NOW = 1000.0
SPEC = Spec(target=30, minimum=1, maximum=500)
SECONDS = {"quick": 0.3, "slow": 20, "hour": 3600}


def waiting(jobs, task="quick", waited=0, target=30):
    return Waiting(task, jobs, NOW - waited, target)


def scene(*queued, size=1, running=(), held=(), **more):
    estimates = {task: Estimate().learn([(seconds, 100)]) for task, seconds in SECONDS.items()}
    worker = Worker("w", size, 1, 500, [Running(*each) for each in running], held)
    return Observation(NOW, size, estimates, [worker], queued, **more)


def plan(seen, spec=SPEC, memory=None):
    return decide(spec, seen, memory or Memory())[0]


def test_the_formula_is_the_plain_rule_of_thumb():
    decision = plan(scene(waiting(7500)))
    assert decision.formula == 75
    assert 75 <= decision.desired < 110


def test_the_reason_is_a_sentence_with_the_inputs():
    decision = plan(scene(waiting(500, waited=23), size=4))
    assert decision.reason == (
        f"4 → {decision.desired}: 500 tasks (150 s of work) must start within 7 s"
    )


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
    sizes = share(decision.desired, seen.workers, decision.needs)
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
    lambda low, room, interval, startup: Spec(30, low, max(1, low + room), interval, startup),
    st.integers(0, 20),
    st.integers(0, 480),
    st.sampled_from([1, 5, 15, 60]),
    st.sampled_from([0.1, 5, 30]),
)
memories = st.builds(
    lambda rates: Memory(NOW - 5, 0, [Arrivals(5, 5 * r, 5 * r, 5 * r, 4 * r) for r in rates]),
    st.lists(st.floats(0, 100), max_size=6),
)


@given(scenes, specs, memories, st.sampled_from(["", "a worker is silent"]))
def test_a_decision_is_always_within_bounds(seen, spec, memory, missing):
    assert (
        spec.minimum <= plan(replace(seen, missing=missing), spec, memory).desired <= spec.maximum
    )


@given(scenes, specs, memories, st.integers(0, 5), st.integers(1, 5000))
def test_more_waiting_work_never_means_fewer_slots(seen, spec, memory, index, extra):
    more = [*seen.queued, waiting(0)]
    index %= len(more)
    more[index] = more[index]._replace(jobs=more[index].jobs + extra)
    more = replace(seen, queued=[job for job in more if job.jobs])
    assert plan(more, spec, memory).desired >= plan(seen, spec, memory).desired


@given(scenes, specs, memories)
def test_missing_information_never_shrinks(seen, spec, memory):
    decision = plan(replace(seen, missing="a worker is silent"), spec, memory)
    assert decision.desired >= min(seen.current, spec.maximum)


ranges = st.tuples(st.integers(1, 4), st.integers(0, 20), st.integers(0, 30))


@given(st.integers(0, 100), st.lists(ranges, min_size=1, max_size=6))
def test_shares_add_up_and_respect_each_workers_range(total, ranges):
    workers = [Worker(str(i), low, low, low + room) for i, (low, room, _) in enumerate(ranges)]
    sizes = share(total, workers, {str(i): need for i, (*_, need) in enumerate(ranges)})
    assert all(w.floor <= sizes[w.name] <= w.ceiling for w in workers)
    least, most = sum(w.floor for w in workers), sum(w.ceiling for w in workers)
    assert sum(sizes.values()) == max(least, min(most, total))
