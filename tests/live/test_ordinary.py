"""What works on a fixed pool works with the app added."""

import resource
import time
from multiprocessing.shared_memory import SharedMemory

import celery
import psutil
import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.multiprocess import MultiProcessCollector
from redis import Redis

from ..servers import wait_for
from ..site import peak_size, size_becomes

MODES = {
    "prefork": ([], {}),
    "gevent": (["-P", "gevent"], {}),
    "late acks": ([], {"CELERY_TASK_ACKS_LATE": True, "CELERY_WORKER_PREFETCH_MULTIPLIER": 1}),
    "no prefetch": ([], {"CELERY_WORKER_DISABLE_PREFETCH": True}),
}


@pytest.mark.parametrize("mode", MODES)
def test_eight_tasks_that_reach_a_quiet_worker_start_without_a_tick(deploy, mode):
    if mode == "no prefetch" and celery.VERSION[:2] < (5, 6):
        pytest.skip("worker_disable_prefetch came in 5.6")
    options, settings = MODES[mode]
    site = deploy(**settings)
    site.worker("-c", "8", *options)
    site.tick()
    wait_for(lambda: site.stats()["autoscaler"]["current"] == 1)
    site.send(8, 600)
    wait_for(lambda: site.running() == 8, seconds=15)


@pytest.mark.alone
def test_tasks_that_would_expire_get_slots_beyond_the_allowance(deploy):
    site = deploy(every=5)
    site.steered("-c", "24")
    site.send(1, 20, "long")
    site.send(20, 5, expires=4)
    wait_for(lambda: len(site.events("start")) == 21, seconds=15)
    site.send(60, 1, expires=12)
    site.finish()


def test_a_task_that_waits_for_subtasks_needs_no_tick(deploy, redis):
    site = deploy(CELERY_RESULT_BACKEND=redis.url)
    worker = site.worker("-c", "8")
    site.grant(8)
    size_becomes(worker, 1)
    site.send(2, 0.2, "parent")
    site.finish(30)


def test_children_that_are_slow_to_start_are_not_killed(deploy):
    site = deploy()
    worker = site.worker("-c", "6", env={"TEST_INIT_SECONDS": "5"})
    site.grant(1)
    size_becomes(worker, 1)
    site.grant(6)
    site.send(120, 1)
    site.finish()
    assert site.late_share(30) == 0
    assert len({event[3] for event in site.events("start")}) == 6
    assert "ERROR" not in worker.output


def test_children_whose_first_task_is_costly_are_kept(deploy):
    site = deploy()
    site.steered("-c", "8")
    for _ in range(3):
        site.send(40, 0.5, "loading")
        site.finish()
        until = time.time() + 8  # Twice what a cheap child lingers.
        site.until(lambda status: status["at"] > until)  # noqa: B023
    assert len(site.events("load")) == 8


def test_short_tasks_do_not_wait_behind_one_workers_long_ones(deploy):
    site = deploy({"TARGET_WAIT": 10})
    site.worker("-c", "2", name="busy")
    site.send(2, 600, "long")
    short = site.send(6, 0)  # Prefetched, since no tick has come yet.
    site.beat()
    site.worker("-c", "1", name="free")
    wait_for(lambda: len(site.events("end")) == 6)
    assert [event[0] for event in site.events("start")[2:]] == short


@pytest.mark.parametrize("fault", ["EAGAIN", "ENOMEM", "the file limit"])
def test_a_failed_fork_costs_no_task_and_the_pool_grows_again(deploy, fault):
    site = deploy()
    failing = site.folder / "failing"
    code = f"""
import errno, os
real = os.fork
def fork():
    if os.path.exists({str(failing)!r}):
        raise OSError(getattr(errno, {fault!r}), "no")
    return real()
os.fork = fork
"""
    worker = site.steered("-c", "20", env=site.customised(code))
    process, files = psutil.Process(worker.pid), resource.getrlimit(resource.RLIMIT_NOFILE)
    if fault == "the file limit":
        process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + 1, files[1]))
    else:
        failing.touch()
    site.send(21, 0.1)
    site.finish()
    assert "Cannot start another process" in worker.output
    failing.unlink(missing_ok=True)
    process.rlimit(resource.RLIMIT_NOFILE, files)
    site.send(6, 600)
    wait_for(lambda: site.running() == 6)


def test_rate_limited_tasks_do_not_keep_an_ordinary_one_out(deploy):
    site = deploy(CELERY_WORKER_PREFETCH_MULTIPLIER=1)
    site.worker("-c", "16")
    site.grant(1)
    site.send(10, 0, "rare")
    [ordinary] = site.send(1, 0)
    wait_for(lambda: [ordinary] in site.events("end"), seconds=12)


def test_a_task_that_buffers_messages_gets_the_whole_prefetch(deploy):
    site = deploy()
    site.worker("-c", "16", env={"TEST_BATCHES": "1"})
    site.grant(1)
    site.send(50, 0, "batched")
    wait_for(lambda: site.events("flush"))


def test_no_task_is_held_until_its_visibility_timeout(deploy, redis):
    site = deploy({"TARGET_WAIT": 900}, CELERY_BROKER_TRANSPORT_OPTIONS={"visibility_timeout": 6})
    site.worker("-c", "6")
    site.grant(1)
    site.send(6, 600)
    client = Redis.from_url(redis.url)
    wait_for(lambda: client.llen("celery") == 5 and site.running() and not client.hlen("unacked"))


@pytest.mark.parametrize(
    ("task", "trace"), [("threaded", "thread"), ("spawning", "helper"), ("buffering", "row")]
)
def test_a_child_finishes_its_own_work_before_it_leaves(deploy, task, trace):
    site = deploy()
    worker = site.steered("-c", "4")
    site.send(4, 1, task, padding=8)
    site.finish()
    size_becomes(worker, 1)
    if task == "buffering":  # The last child still has its rows, as on a fixed pool.
        [last] = worker.children()
        stay = sum(event[3] == str(last.pid) for event in site.events("start"))
        assert len(site.events(trace)) == 4 - stay
    else:
        assert len(site.events(trace)) >= 3
        wait_for(lambda: len(site.events(trace)) == 4)


def test_a_child_that_used_a_multiprocessing_lock_leaves_with_its_resource_tracker(deploy):
    site = deploy()
    worker = site.steered("-c", "4")
    site.send(4, 1, "locking")
    site.finish()
    trackers = [each for child in worker.children() for each in child.children()]
    assert len(trackers) > 1
    size_becomes(worker, 1)
    wait_for(lambda: sum(each.is_running() for each in trackers) == 1)
    assert "leaked" not in worker.output
    worker.popen.terminate()  # If killed, the last tracker would leave its semaphore behind.
    worker.popen.wait(60)


def test_a_child_stays_for_the_shared_memory_that_its_leaving_would_unlink(deploy):
    site = deploy()
    worker = site.steered("-c", "4")
    site.send(4, 1, "sharing")
    site.finish()
    site.until(lambda status: status["desired"] == 1)
    site.ticks(8)
    assert len(worker.children()) > 1
    for [name] in site.events("shared"):
        SharedMemory(name, track=False).unlink()


def test_a_leaving_child_stops_the_helper_that_it_was_set_up_with(deploy):
    site = deploy()
    site.steered("-c", "3", env={"TEST_HELPER": "1"})
    helpers = [int(pid) for [pid] in site.events("resident")]
    wait_for(lambda: sum(map(psutil.pid_exists, helpers)) == 1)


def test_a_child_whose_shutdown_handler_blocks_is_replaced(deploy):
    site = deploy()
    site.worker("-c", "3", env={"TEST_SHUTDOWN_BLOCKS": "1"})
    site.grant(1, lease=2)
    wait_for(lambda: len(site.events("blocked")) == 2)
    site.send(3, 600)
    wait_for(lambda: site.running() == 3)


def test_a_worker_reconnects_while_a_child_is_half_gone(deploy, redis):
    site = deploy()
    worker = site.worker("-c", "2", env={"TEST_SHUTDOWN_BLOCKS": "with files closed"})
    site.grant(1)
    wait_for(lambda: site.events("blocked"))
    site.stats()  # By now the worker has seen the child's pipe close.
    redis.process.kill()
    redis.start()
    site.send(1, 0)
    worker.until(lambda: site.events("end"))


def test_late_children_are_not_recycled_for_the_main_processs_size(deploy):
    site = deploy()
    worker = site.worker("-c", "4", "--max-memory-per-child=200000")
    site.grant(4)
    size_becomes(worker, 1)
    site.send(100, 0, countdown=3600, padding="x" * 2_000_000)
    wait_for(lambda: psutil.Process(worker.pid).memory_info().rss > 250e6)
    wait_for(lambda: worker.output.count("received") == 100)
    site.sent.clear()
    site.send(40, 0.3)
    site.finish()
    assert len({event[3] for event in site.events("start")}) <= 4


def test_multiprocess_metrics_files_do_not_pile_up_and_no_count_is_lost(deploy, tmp_path):
    (folder := tmp_path / "metrics").mkdir()
    site = deploy()
    worker = site.worker("-c", "4", env={"PROMETHEUS_MULTIPROC_DIR": str(folder)})
    for _ in range(8):
        site.grant(4)
        site.send(8, 0.2, "counting")
        site.finish()
        site.grant(1)
        size_becomes(worker, 1)
    assert len({event[3] for event in site.events("start")}) > 10
    assert len(list(folder.iterdir())) <= 5
    MultiProcessCollector(registry := CollectorRegistry(), str(folder))
    assert registry.get_sample_value("runs_total") == 64


def test_without_an_event_loop_a_worker_grows_again_when_ticks_stop(deploy, tmp_path):
    folders = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), str(tmp_path))
    site = deploy(
        broker="filesystem://localhost",
        CELERY_BROKER_TRANSPORT="example_project.shop.transport:Transport",
        CELERY_BROKER_TRANSPORT_OPTIONS={**folders, "polling_interval": 0.05},
    )
    worker = site.worker("--autoscale=12,1")
    site.grant(1, lease=1)
    wait_for(lambda: "No celery-qrot tick has come" in worker.output)
    site.send(24, 3)
    assert peak_size([worker], lambda: len(site.events("end")) == 24) == 12
    site.finish()
