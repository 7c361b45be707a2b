"""Which replicas go, and when none may."""

import math

from celery_qrot.conf import Pool
from celery_qrot.scalers import ReplicaScaler
from celery_qrot.scalers.base import highest_number_first
from celery_qrot.scalers.published import Published
from celery_qrot.scalers.replicas import Fleet, FleetMemory
from celery_qrot.worker.report import Report


class Recording(ReplicaScaler):
    asked = None

    def count(self):
        return None

    def scale(self, count, leaving):
        self.asked = count, list(leaving)


class Numbered(Recording):
    def removal_order(self, replicas):
        return highest_number_first(replicas, "r")


def replica(number, busy=False, drained=False, uptime=100):
    names = dict.fromkeys(("name", "boot", "replica"), f"r{number}")
    sizes = dict.fromkeys(("size", "live", "floor", "ceiling"), 4)
    state = {"running": [("a", "q", 60)] * busy, "draining": drained, "drained": drained}
    return Report(
        clock=0, uptime=uptime, pool_type="prefork", queues=["q"], **names, **sizes, **state
    )


def fleet(count, workers, memory=None, now=0, **settings):
    return Fleet(Pool(MAX_CONCURRENCY=42, **settings), memory or FleetMemory(), count, workers, now)


def test_slots_become_replicas_by_reported_concurrency_or_else_the_setting():
    assert fleet(1, [replica(1)], REPLICA_CONCURRENCY=2).capacity().step == 4
    assert fleet(1, [replica(1)]).capacity().ceiling == 40
    assert fleet(0, [], REPLICA_CONCURRENCY=2).capacity().step == 2
    assert fleet(0, []).capacity().ceiling == 1  # One replica, to learn from.


def test_idle_replicas_are_drained_first_and_removed_only_then():
    scaler = Recording()
    change = fleet(3, [replica(1, busy=True), replica(2), replica(3, busy=True)]).move(scaler, 2, 1)
    assert (list(change.draining), scaler.asked) == (["r2"], None)
    fleet(3, [replica(1, busy=True), replica(2, drained=True), replica(3)]).move(scaler, 1, 1)
    assert scaler.asked == (2, ["r2"])


def test_where_the_highest_number_goes_first_a_busy_one_holds_back_the_rest():
    scaler, workers = Numbered(), [replica(1), replica(2, drained=True), replica(3, busy=True)]
    assert list(fleet(3, workers).move(scaler, 1, 1).draining) == ["r3", "r2"]
    assert scaler.asked is None


def test_a_silent_replica_holds_the_scale_down():
    scaler = Recording()
    assert (
        "silent" in fleet(3, [replica(1), replica(2, drained=True)]).move(scaler, 1, 1).held_because
    )
    assert scaler.asked is None


def test_drained_replicas_resume_when_load_returns():
    view = fleet(2, [replica(1), replica(2, drained=True)])
    assert view.settle(view.move(Recording(), 2, 1)) == ([], ["r2"])


def test_starting_replicas_count_and_their_start_up_time_is_learned():
    memory = FleetMemory()
    view = fleet(0, [], memory, REPLICA_CONCURRENCY=4)
    view.settle(view.move(Recording(), 2, 1))
    capacity = fleet(2, [replica(1, uptime=3)], memory, now=50).capacity()
    assert (capacity.current, len(capacity.starting), capacity.startup) == (8, 4, 47)


def test_where_any_replica_may_go_it_takes_a_long_grace_or_an_idle_minute():
    def may_shrink(longest_task, idle_for=0, **settings):
        memory = FleetMemory(idle_since=100 - idle_for)
        view = fleet(2, [replica(1), replica(2)], memory, now=100, **settings)
        return view.move(Published(), 1, longest_task).count == 1

    assert not may_shrink(10)
    assert not may_shrink(math.inf, SHUTDOWN_GRACE=600)
    assert may_shrink(10, SHUTDOWN_GRACE=30)
    assert may_shrink(math.inf, idle_for=60)
