import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry, Counter
from prometheus_client.multiprocess import MultiProcessCollector

from celery_qrot.metrics import trace

from ..servers import Process, wait_for


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("celery_qrot.metrics.tracer.time", clock)
    return clock


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def counter(registry):
    return Counter("worked", "Seconds.", registry=registry)


def test_a_five_minute_task_reads_as_one_busy_slot_at_each_scrape(clock, registry, counter):
    with trace(counter):
        for clock.now in range(15, 300, 15):
            assert registry.get_sample_value("worked_total") == clock.now
        clock.now = 300
    clock.now = 999
    assert registry.get_sample_value("worked_total") == 300


def test_overlapping_traces_on_the_same_labels_each_count(clock, registry):
    counter = Counter("worked", "Seconds.", ["task"], registry=registry)
    with ExitStack() as stack:
        for clock.now, task in enumerate("aab"):
            stack.enter_context(trace(counter.labels(task)))
        clock.now = 10
        assert [registry.get_sample_value("worked_total", {"task": t}) for t in "ab"] == [19, 8]


def test_a_decorated_function_that_raises_is_counted(clock, registry, counter):
    @trace(counter)
    def fail():
        clock.now += 3
        raise KeyError

    with pytest.raises(KeyError):
        fail()
    clock.now += 100
    assert registry.get_sample_value("worked_total") == 3


def test_a_coroutine_is_counted_while_it_runs_not_when_it_is_made(clock, registry, counter):
    @trace(counter)
    async def work():
        await asyncio.sleep(0)
        clock.now += 2
        return "done"

    coroutine = work()
    clock.now += 100
    assert asyncio.run(coroutine) == "done"
    assert registry.get_sample_value("worked_total") == 2


def test_threads_lose_no_time(clock, registry, counter):
    def tick():
        clock.now += 1
        registry.get_sample_value("worked_total")

    barrier = Barrier(8, tick)

    def work(_):
        for _ in range(200):
            with trace(counter):
                barrier.wait(30)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert registry.get_sample_value("worked_total") == 8 * 200


def test_misuse_is_refused_at_once(counter):
    with pytest.raises(ValueError, match="label"):
        trace(Counter("labelled", "Seconds.", ["task"], registry=None))
    with pytest.raises(TypeError, match="generator"):
        trace(counter)(lambda: (yield))


def test_it_needs_neither_django_nor_celery():
    script = "import sys; sys.modules.update(django=None, celery=None); import celery_qrot.metrics"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


FORKING_SERVER = """
import os, threading
from prometheus_client import Counter
from celery_qrot.metrics import trace

counter = Counter("worked", "Seconds.", ["who"])
with trace(counter.labels("parent")):
    pass
who = "parent" if os.fork() else "child"
with trace(counter.labels(who)):
    threading.Event().wait()
"""


def test_in_multiprocess_mode_open_traces_show_and_survive_a_kill(tmp_path, registry):
    MultiProcessCollector(registry, str(tmp_path))

    def worked():
        samples = (
            registry.get_sample_value("worked_total", {"who": w}) for w in ("parent", "child")
        )
        return min(sample or 0 for sample in samples)

    env = {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    with Process([sys.executable, "-c", FORKING_SERVER], tmp_path / "log", env) as server:
        server.until(lambda: len([p for p in tmp_path.glob("*.db") if p.stat().st_size]) == 2)
        wait_for(lambda: worked() > 1)
    assert worked() > 1
