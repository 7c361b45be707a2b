"""Whole runs of the real tick against the model cluster."""

import random
import statistics
from dataclasses import replace

import pytest

from celery_qrot.simulation.policies import Formula, Qrot
from celery_qrot.simulation.replay import replay, smallest_static, static
from celery_qrot.simulation.setup import Setup
from celery_qrot.simulation.traces import Job

from ..benchmarks import workloads

REPLICAS = Setup(target=120, interval=15, startup=30, replica_concurrency=4)


class Watched(Qrot):
    def __init__(self, jobs, setup):
        super().__init__(jobs, setup)
        self.proposals = []

    def tick(self):
        super().tick()
        self.proposals.append(self.last.planned.proposal)

    @property
    def sizes(self):
        return [proposal.slots for proposal in self.proposals]


def test_the_model_agrees_with_a_case_worked_by_hand():
    jobs, setup = [Job(0, "a", 10)] * 3, Setup(5, startup=0, minimum=2, maximum=2)
    for result in (replay(Qrot(jobs, setup)), replay(Formula(jobs, setup)), static(jobs, setup, 2)):
        assert (result.late_share, result.max_wait, result.slot_seconds) == (1 / 3, 10, 40)


def test_the_planner_never_sees_a_jobs_true_duration():
    first_sizes = []
    for duration in (100, 1000):
        replay(policy := Watched([Job(1, "a", duration)] * 50, Setup()))
        first_sizes.append(policy.sizes[:15])
    assert first_sizes[0] == first_sizes[1]


@pytest.mark.parametrize("arrival", [0.1, 2.5, 4.9])
@pytest.mark.parametrize(("known", "most"), [(True, 110), (False, 330)], ids=["known", "unknown"])
def test_a_big_batch_starts_on_time_where_the_plain_formula_is_late(arrival, known, most):
    setup = Setup(task_durations={"mail": 0.3} if known else {}, maximum=500)
    jobs = [Job(10 + arrival, "mail", 0.3)] * 7500
    result = replay(Qrot(jobs, setup))
    assert result.late_share == 0
    assert result.peak_concurrency < most
    assert replay(Formula(jobs, setup)).late_share > (0.1 if known else 0)


def test_steady_load_with_the_queue_empty_at_each_look_keeps_a_steady_size():
    jobs = [Job(tick * 5 + 0.5, "a", 1) for tick in range(200) for _ in range(12)]
    assert replay(policy := Watched(jobs, REPLICAS)).late_share == 0
    assert len(set(policy.sizes[10:60])) == 1


def test_a_burst_meets_its_target_while_long_jobs_fill_another_queue():
    setup = Setup(queue_targets={"a": 600, "b": 10}, interval=1)
    jobs = [Job(0, "b", 0.5, "b"), *[Job(1, "a", 200, "a")] * 30, *[Job(100, "b", 0.5, "b")] * 300]
    assert replay(Qrot(jobs, setup)).late_share == 0


def test_long_tasks_of_a_new_name_grow_the_pool_before_the_first_one_ends():
    assert replay(Qrot([Job(1, "new", 300)] * 200, Setup(maximum=300))).max_wait < 35


@pytest.mark.parametrize("broker", ["redis", "rabbitmq"])
@pytest.mark.parametrize("setup", [Setup(workers=2), REPLICAS], ids=["processes", "replicas"])
@pytest.mark.parametrize("shape", workloads.SHAPES)
def test_every_shape_of_load_is_on_time(shape, setup, broker):
    jobs = sorted(shape(random.Random(7)))
    setup = replace(workloads.with_targets(setup, jobs), broker=broker)
    assert replay(Qrot(jobs, setup)).late_share <= 0.01


def test_the_static_pool_is_the_smallest_that_is_on_time():
    jobs, setup = sorted(workloads.steady(random.Random(7)))[:2000], Setup()
    best = smallest_static(jobs, setup)
    assert best.late_share <= 0.01 < static(jobs, setup, best.peak_concurrency - 1).late_share


def backlog(seconds, count, at=1):
    rng = random.Random(1)
    return [Job(at, "call", workloads.around(seconds, 0.3)(rng, at)) for _ in range(count)]


@pytest.mark.parametrize("seconds", [0.1, 1])
@pytest.mark.parametrize("at", [1, 4.99], ids=["a while before a tick", "just before one"])
def test_a_pool_settles_near_a_bottleneck_and_keeps_its_throughput(seconds, at):
    jobs = backlog(seconds, int(2000 / seconds), at)
    result = replay(policy := Watched(jobs, Setup(maximum=48, bottleneck=10)))
    assert result.max_wait < 200 / 0.9
    assert 10 <= statistics.median(policy.sizes[7:36]) <= 20


@pytest.mark.parametrize("seconds", [2, 20])
def test_a_trial_of_fewer_slots_ends_soon_where_nothing_is_crowded(seconds):
    setup = Setup(maximum=12, interval=1, target=5, task_durations={"call": seconds})
    jobs = backlog(seconds, 600)
    lost = replay(Qrot(jobs, setup)).max_wait - static(jobs, setup, 12).max_wait
    assert lost < 3 * seconds + 2


def test_tasks_that_merely_become_slower_still_get_every_slot():
    jobs = sorted(
        workloads.stream(random.Random(1), "call", 10, lambda _, at: 1.5 if at < 300 else 4.5)
    )
    result = replay(Qrot([job for job in jobs if job.enqueued_at < 900], Setup(maximum=48)))
    assert (result.late_share, result.peak_concurrency) == (0, 48)


def test_full_cores_stop_a_workers_growth_and_start_more_replicas():
    jobs = backlog(0.5, 1000)
    assert replay(Qrot(jobs, Setup(maximum=32, cores=2))).peak_concurrency <= 10
    replicas = replace(REPLICAS, replica_concurrency=8, cores=2, maximum=160)
    assert replay(Qrot(backlog(0.5, 100) + backlog(0.5, 2000, at=300), replicas)).late_share <= 0.01
