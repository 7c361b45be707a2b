"""Growing only while it helps, and within one budget."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from redis import Redis

from .. import servers
from ..servers import wait_for
from ..site import peak_size, size_becomes


def all_ended(site):
    return lambda: len(site.events("end")) == len(site.sent)


@pytest.mark.alone
def test_growth_stops_when_the_cores_are_full_but_sleeping_tasks_get_every_slot(deploy):
    site = deploy({"TARGET_WAIT": 4})
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    worker = site.steered("--autoscale=32,1", prefix=one_core)
    site.send(60, 0.1, "compute")
    reasons = set()
    assert (
        peak_size([worker], lambda: reasons.add(site.status()["reason"]) or all_ended(site)()) <= 10
    )
    assert any("the one core is full; more machines would help" in each for each in reasons)
    site.send(100, 5)
    size_becomes(worker, 32)


@contextmanager
def memory_cgroup(megabytes):
    """One inside our own, so that its limits still hold."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    v1 = "memory" in groups
    own = Path("/sys/fs/cgroup" + ("/memory" + groups["memory"] if v1 else groups[""]))
    folder = own / f"qrot-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("no cgroup can be made here")
    try:
        if not (limit := folder / ("memory.limit_in_bytes" if v1 else "memory.max")).exists():
            pytest.skip("our cgroup does not hand down its memory controller")
        limit.write_text(str(megabytes * 2**20))
        yield ["sh", "-c", f'echo $$ > {folder}/cgroup.procs && exec "$@"', "sh"]
    finally:
        wait_for(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_no_child_is_forked_that_the_cgroup_cannot_hold(deploy):
    site = deploy({"TARGET_WAIT": 5})
    with memory_cgroup(1200) as prefix, site.steered("-c", "20", prefix=prefix) as worker:
        site.send(50, 1, "hungry", padding=200)
        assert "memory has no room" in site.until(lambda s: s["state"] == "memory full")["reason"]
        assert 3 <= peak_size([worker], all_ended(site)) <= 5
        site.finish()
        assert "ERROR" not in worker.output


@pytest.mark.alone
def test_a_pool_settles_at_a_services_knee_and_follows_it_up(deploy, redis):
    site, client = deploy({"TARGET_WAIT": 10}, every=2), Redis.from_url(redis.url)
    client.rpush("tokens", *range(10))
    site.steered("--autoscale=48,1")
    site.send(40, 0.3, "calling")  # So that it need not search. Unit tests cover the search.
    site.finish()
    site.ticks(1)
    site.send(6000, 0.3, "calling")
    status = site.until(lambda s: s["state"] == "saturated" and s["allowance"] <= 20)
    assert (
        "more slots only make each task slower" in status["reason"] or "testing" in status["reason"]
    )
    assert min(status["allowance"] for status in site.ticks(4)) >= 10
    wait_for(lambda: site.query("select mean < 0.6 from celery_qrot_task") == [(1,)], seconds=30)
    client.rpush("tokens", *range(20))
    site.until(lambda s: s["allowance"] >= 30)


@pytest.mark.alone
def test_pools_share_a_budget_that_keeps_them_within_the_databases_connections(deploy):
    qrot = {"MAX_TOTAL_CONCURRENCY": 24, "QUEUE_TARGETS": {"urgent": 10, "bulk": 20, "mail": 20}}
    with servers.postgresql() as database:
        url = f"postgresql://{{}}@127.0.0.1:{database['PORT']}/postgres"
        with psycopg.connect(url.format("test"), autocommit=True) as admin:
            admin.execute("create role site login connection limit 25")
        site, limited = deploy(qrot), url.format("site")
        workers = [
            site.worker("-c", "20", "-Q", queue, name=queue, env=site.customised("import psycopg"))
            for queue in qrot["QUEUE_TARGETS"]
        ]
        beat = site.beat()
        site.send(400, 1, "querying", limited, queue="bulk")
        site.send(60, 1, "querying", limited, queue="mail")
        peak = peak_size(workers, lambda: site.status("bulk").get("state") == "out of budget")
        urgent = site.send(50, 1, "querying", limited, queue="urgent")
        peak = max(peak, peak_size(workers, lambda: len(site.waits(urgent)) == 50))
        assert site.late_share(10, urgent) == 0
        beat.kill()
        assert max(peak, peak_size(workers, all_ended(site))) <= 24
        site.finish()

        on_postgresql = {"DATABASES": {"default": {**database, "USER": "site"}}, "QROT": {}}
        for worker in workers:
            worker.kill()
        site.worker("--autoscale=30,1", **on_postgresql)
        found = site.manage("qrot_doctor", **on_postgresql).stdout
        assert "30 slots, against 25 database connections" in found
        assert "MAX_TOTAL_CONCURRENCY" in found


def test_the_budget_holds_through_a_frozen_worker_a_restart_and_a_dead_beat(deploy):
    site = deploy({"MAX_TOTAL_CONCURRENCY": 12, "TARGET_WAIT": 5})
    workers = [site.worker("-c", "12", name=name) for name in "ab"]
    assert sum(len(worker.children()) for worker in workers) == 2
    beat = site.beat()
    site.send(1000, 2)
    site.until(lambda status: status["running"] == 12)
    workers[0].signal(signal.SIGSTOP)
    site.until(lambda status: len(status["workers"]) == 1)
    assert sum(len(w.children()) for w in workers if site.ticks(2)) <= 12
    workers[0].kill()
    workers[0] = site.worker("-c", "12", name="a")
    assert peak_size(workers, lambda: site.status()["running"] == 12) <= 12
    beat.kill()
    assert peak_size(workers, lambda: all("keeping to the last" in w.output for w in workers)) <= 12
    assert site.stats("a")["autoscaler"]["max"] + site.stats("b")["autoscaler"]["max"] == 12
