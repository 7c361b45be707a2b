"""Whole runs of the planner against the model pool."""

import random
from dataclasses import replace

import pytest

from celery_qrot.simulation.policies import Formula, Qrot, smallest_static
from celery_qrot.simulation.replay import Job, Policy, Setup, replay

from ..benchmarks import workloads

REPLICAS = Setup(target=120, interval=15, startup=30)


class Watched(Qrot):
    def __init__(self, setup):
        super().__init__(setup)
        self.sizes = []

    def size(self, pool):
        self.sizes.append(super().size(pool))
        return self.sizes[-1]


def test_the_model_pool_agrees_with_a_case_worked_by_hand():
    result = replay([Job(0, "a", 10)] * 3, Policy(Setup(target=5, minimum=2, maximum=2)))
    assert (result.late_share, result.max_wait, result.slot_seconds) == (1 / 3, 10, 40)


def test_the_planner_never_sees_a_jobs_true_duration():
    first_sizes = []
    for duration in (100, 1000):
        policy = Watched(Setup())
        replay([Job(1, "a", duration)] * 50, policy)
        first_sizes.append(policy.sizes[:15])
    assert first_sizes[0] == first_sizes[1]


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("arrival", [0.1, 2.5, 4.9])
def test_a_big_batch_starts_on_time_where_the_plain_formula_is_late(arrival, known):
    setup = Setup(task_durations={"mail": 0.3}, maximum=500)
    jobs = [Job(0, "mail", 0.3)] * known + [Job(10 + arrival, "mail", 0.3)] * 7500
    result = replay(jobs, Qrot(setup))
    assert result.late_share == 0
    assert result.peak_concurrency < 110
    assert replay(jobs, Formula(setup)).late_share > 0.1


def test_steady_load_with_the_queue_empty_at_each_look_keeps_a_steady_size():
    jobs = [Job(tick * 5 + 0.5, "a", 1) for tick in range(200) for _ in range(4)]
    policy = Watched(Setup())
    assert replay(jobs, policy).late_share == 0
    assert len(set(policy.sizes[20:190])) == 1


def test_a_burst_meets_its_target_while_long_jobs_fill_another_queue():
    setup = Setup(queue_targets={"a": 600, "b": 10}, interval=1)
    jobs = [Job(0, "b", 0.5, "b"), *[Job(1, "a", 200, "a")] * 30, *[Job(100, "b", 0.5, "b")] * 300]
    assert replay(jobs, Qrot(setup)).late_share == 0


def test_long_tasks_of_a_new_name_grow_the_pool_before_the_first_one_ends():
    result = replay([Job(1, "new", 300)] * 200, Qrot(Setup(maximum=300)))
    assert result.max_wait < 35


@pytest.mark.parametrize("setup", [Setup(), REPLICAS], ids=["processes", "replicas"])
@pytest.mark.parametrize("shape", workloads.SHAPES)
def test_every_shape_of_load_is_on_time(shape, setup):
    jobs = sorted(shape(random.Random(7)))
    assert replay(jobs, Qrot(workloads.with_targets(setup, jobs))).late_share <= 0.01


def test_the_static_pool_is_the_smallest_that_is_on_time():
    jobs, setup = sorted(workloads.steady(random.Random(7)))[:2000], Setup()
    best = smallest_static(jobs, setup)
    smaller = best.peak_concurrency - 1
    assert best.late_share <= 0.01
    assert replay(jobs, Policy(replace(setup, minimum=smaller, maximum=smaller))).late_share > 0.01
