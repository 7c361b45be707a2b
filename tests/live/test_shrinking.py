"""A shrink never costs a task. TEST_SHRINKS=500 runs the long form."""

import os
import random

import pytest

from ..servers import wait_for
from ..site import size_becomes

SHRINKS = int(os.environ.get("TEST_SHRINKS", 25))


def resize(site, size):
    site.grant(size, floor=size)


@pytest.mark.timeout(240 + 3 * SHRINKS)
@pytest.mark.parametrize(
    ("late_acks", "options"),
    [(False, []), (True, []), (False, ["--max-tasks-per-child=7"])],
    ids=["early acks", "late acks", "recycled children"],
)
def test_shrinks_under_a_stream_of_short_tasks_lose_and_repeat_none(deploy, late_acks, options):
    site, rng = deploy(CELERY_TASK_ACKS_LATE=late_acks), random.Random(1)
    worker = site.worker("--autoscale=6,1", *options)
    for _ in range(SHRINKS):
        resize(site, 4)
        wait_for(lambda: len(worker.children()) >= 4, every=0.01)
        before = site.log.stat().st_size
        site.send(rng.randint(8, 30), 0.01)
        wait_for(lambda: site.log.stat().st_size > before, every=0.002)  # noqa: B023
        size = rng.randint(1, 3)
        resize(site, size)
        site.send(rng.randint(1, 10), 0.01)
        wait_for(lambda: len(worker.children()) <= size, every=0.01)  # noqa: B023
    resize(site, 6)  # Recycling is slow enough to leave a backlog.
    site.finish(120 + SHRINKS)
    assert "ERROR" not in worker.output


@pytest.mark.timeout(240 + 3 * SHRINKS)
def test_giving_tasks_back_and_taking_them_again_loses_and_repeats_none(deploy):
    site, rng = deploy(CELERY_TASK_ACKS_LATE=True), random.Random(3)
    workers = [site.worker("-c", "3", name=name) for name in "ab"]
    for _ in range(SHRINKS):
        site.send(rng.randint(10, 30), 0.01)
        for lease in (60, 0):
            drain = {"destination": [f"{rng.choice('ab')}@test"] if lease else None, "timeout": 30}
            site.app.control.broadcast("qrot_drain", {"lease": lease}, reply=True, limit=1, **drain)
            site.send(rng.randint(1, 10), 0.05)
    site.finish(120 + SHRINKS)
    assert not any("ERROR" in worker.output for worker in workers)


def test_a_busy_pool_shrinks_as_its_tasks_finish(deploy):
    site = deploy()
    worker = site.worker("-c", "6")
    site.send(40, 1)
    wait_for(lambda: len(site.events("start")) >= 6)
    resize(site, 2)
    size_becomes(worker, 2)
    assert len(site.events("start")) <= 16
    assert site.stats()["prefetch_count"] == 8
    resize(site, 6)
    site.finish()


def test_commands_in_quick_succession_end_at_the_last_size(deploy):
    site, rng = deploy(), random.Random(2)
    worker = site.worker("--autoscale=10,1")
    site.send(200, 0.02)
    for size in [*(rng.randint(1, 10) for _ in range(40)), 3]:
        site.app.control.broadcast("autoscale", {"max": size, "min": size, "lease": 600})
    site.finish()
    size_becomes(worker, 3)
    site.send(4, 60)
    wait_for(lambda: len(site.events("start")) == 203)
    assert len({event[3] for event in site.events("start")[200:]}) == 3


def test_a_warm_shutdown_during_a_shrink_lets_tasks_finish(deploy):
    site = deploy()
    worker = site.worker("-c", "4")
    site.send(3, 4)
    wait_for(lambda: len(site.events("start")) == 3)
    resize(site, 1)
    worker.popen.terminate()
    assert worker.popen.wait(60) == 0
    site.finish()
