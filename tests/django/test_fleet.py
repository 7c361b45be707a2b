"""Which replicas go, and when none may."""

import pytest

from celery_qrot.planning.backlog import Lane
from celery_qrot.planning.rules import Rule
from celery_qrot.scalers.base import highest_number_first
from celery_qrot.scalers.published import Published
from celery_qrot.worker.report import HeldTasks, Machine, Tally

from ..rig import Platform, Rig, report

pytestmark = pytest.mark.django_db


class Numbered(Platform):
    def removal_order(self, replicas):
        return highest_number_first(replicas, "r")


class AnyOrder(Platform):
    def removal_order(self, replicas):
        return None


def fleet(*busy, platform=None, **pool):
    workers = [report(f"r{n}", ceiling=4, busy=each) for n, each in enumerate(busy, 1)]
    return Rig(*workers, platform=platform or Platform(len(busy)), pool=pool)


def draining(rig):
    return [worker.name for worker in rig.workers if worker.draining]


def test_slots_become_replicas_by_reported_concurrency_or_else_the_setting():
    def replicas_for_a_backlog(rig):
        rig.queue(10_000)
        return rig.tick().replicas

    assert replicas_for_a_backlog(fleet()) == 1  # One replica, to learn from.
    assert replicas_for_a_backlog(fleet(REPLICA_CONCURRENCY=2, MAX_CONCURRENCY=42)) == 21


def test_reported_concurrency_comes_before_the_setting():
    rig = fleet(0, REPLICA_CONCURRENCY=2, MAX_CONCURRENCY=42)
    rig.queue(10_000)
    assert rig.tick().replicas == 10


def test_idle_replicas_are_drained_first_and_removed_only_then():
    rig = fleet(4, 0, 4)
    rig.tick()
    assert (draining(rig), rig.platform.replicas) == (["r2"], 3)
    rig.tick()
    assert (rig.platform.stopped, rig.platform.replicas) == (["r2"], 2)


def test_where_the_highest_number_goes_first_a_busy_one_holds_back_the_rest():
    rig = fleet(0, 0, 1, platform=Numbered(3))
    rig.tick(3)
    assert "r3" in draining(rig)
    assert rig.platform.replicas == 3


def test_a_silent_replica_holds_the_scale_down():
    assert "starting or silent" in fleet(0, 0, platform=Platform(3)).tick(2).reason


def test_a_silent_worker_of_another_pool_keeps_its_replica():
    rig = fleet(0)
    rig.workers.append(report("solo", ["other"], replica="r1", busy=1))
    rig.tick()
    rig.silent.add("solo")
    assert "solo, on replica r1, did not answer" in rig.tick(12).reason
    assert rig.platform.replicas == 1


def test_drained_replicas_resume_when_load_returns():
    rig = fleet(1, 0)
    rig.tick()
    assert draining(rig) == ["r2"]
    rig.queue(1000)
    rig.tick()
    assert draining(rig) == []


def test_starting_replicas_count_and_their_start_up_time_is_learned():
    rig = fleet(REPLICA_CONCURRENCY=4, MIN_CONCURRENCY=8)
    rig.tick(10)
    rig.workers.append(report("r1", ceiling=4, uptime=3))
    status = rig.tick()
    assert (status.current, status.startup) == (8, pytest.approx(47))


def ran(rig, runs=(), failures=()):
    rig.workers[0].tallies = [Tally("short", "celery", 1, 1, runs=runs, failures=failures)]


@pytest.mark.parametrize(("grace", "replicas"), [(None, 3), (30, 3), (60, 1)])
def test_where_any_replica_may_go_a_busy_pool_needs_a_grace_that_outlasts_its_tasks(
    grace, replicas
):
    rig = fleet(0, 0, 0, platform=AnyOrder(3), SHUTDOWN_GRACE=grace, MIN_CONCURRENCY=4)
    ran(rig, [(20, 1)])
    assert rig.tick(2).replicas == replicas


@pytest.mark.parametrize("kind", ["runs", "failures"])
def test_many_instant_runs_do_not_erase_the_longest_one(kind):
    rig = fleet(0, 0, 0, platform=AnyOrder(3), SHUTDOWN_GRACE=30)
    ran(rig, [(20, 1)])
    for _ in range(5):
        rig.tick()
        ran(rig, **{kind: [(0.001, 60)]})
    rig.queue(1)
    status = rig.tick()
    assert status.replicas == 3
    assert (status.backlog[0].estimate == 20) == (kind == "failures")


def test_a_published_count_falls_only_while_every_worker_is_drained_until_it_lands():
    rig = fleet(0, 0, 0, platform=Published(), MIN_CONCURRENCY=4)
    assert rig.tick(12).replicas == 3
    assert rig.tick(4).replicas == 1
    assert rig.tick(30) and len(draining(rig)) == 3
    del rig.workers[1:]
    rig.tick()
    assert draining(rig) == []


def test_work_that_comes_before_a_published_shrink_lands_waits_until_it_cannot():
    rig = fleet(0, 0, platform=Published())
    assert rig.tick(16).replicas == 0
    rig.queue(1)
    assert rig.tick().replicas == 2
    assert rig.tick(12) and len(draining(rig)) == 2
    rig.tick(7)
    assert draining(rig) == []


def test_a_published_count_never_moves_by_a_step_that_an_hpa_ignores():
    busy = [4] * 19
    shrinking = fleet(*busy, 0, platform=Published(), SHUTDOWN_GRACE=600, MAX_CONCURRENCY=76)
    assert "would ignore" in shrinking.tick().reason


def test_a_published_count_grows_by_a_step_that_an_hpa_follows():
    assert fleet(*[4] * 20, platform=Published(), MIN_CONCURRENCY=84).tick().replicas == 23


def test_a_fifo_queue_that_serves_one_group_gets_no_more_replicas():
    rig = fleet(REPLICA_CONCURRENCY=4)
    rig.lanes["celery"] = Lane("celery", 5000, in_flight=4, serial=True)
    status = rig.tick(3)
    assert (status.replicas, status.state) == (2, "one at a time")


def test_a_full_machine_is_a_reason_for_another_replica():
    def replicas(machine):
        rig = fleet(4, TARGET_WAIT=600)
        rig.workers[0].machine = machine
        rig.queue(2000)
        return rig.tick(4).replicas

    assert replicas(Machine(1, 4.0, 0, Rule.CORES, 4)) > replicas(Machine())


def test_under_a_budget_a_worker_gets_anothers_slots_only_once_they_are_free(transactional_db):
    full = report("a", busy=11, size=11, live=11, allowance=11, limit=11)
    behind = report("b", limit=1, held=[HeldTasks("short", "celery", 500, 20)])
    rig = Rig(full, behind, MAX_TOTAL_CONCURRENCY=12)
    rig.tick()
    assert (full.limit < 11, behind.limit) == (True, 1)
    full.live, full.size, full.running = full.limit, full.limit, []
    rig.tick()
    assert behind.limit == 12 - full.live > 1


def test_in_a_backlog_a_worker_takes_no_slots_from_another_for_having_prefetched_more():
    full = {"busy": 6, "size": 6, "live": 6, "allowance": 6, "limit": 6}
    workers = report("a", **full), report("b", **full, held=[HeldTasks("short", "celery", 6, 40)])
    rig = Rig(*workers, MAX_TOTAL_CONCURRENCY=12)
    rig.queue(1000, waited=40)
    rig.tick()
    assert [worker.allowance for worker in workers] == [6, 6]
