"""Pauses, pins and the report, on real workers."""

import psutil
import pytest

from ..servers import wait_for
from ..site import size_becomes


def keeps_controls_through_restarts(site):
    worker, beat = site.worker("--autoscale=16,1"), site.beat()
    site.ticks(1)
    site.pin(12)
    site.until(lambda status: status["current"] == 12)
    for control in ("pin", "pause"):
        if control == "pause":
            site.pause()
            site.until(lambda status: status["state"] == "paused")
            site.pin(None)
        worker.kill()
        beat.popen.terminate()
        beat.popen.wait(60)
        worker, beat = site.worker("--autoscale=16,1"), site.beat()
        size_becomes(worker, 12)
    site.send(200, 60)
    status = site.until(lambda status: status["running"] == 12 and len(status["states"]) > 1)
    assert (status["allowance"], status["states"]) == (12, ["paused", "at its limit"])


def test_a_pause_and_a_pin_outlast_restarts(deploy):
    keeps_controls_through_restarts(deploy())


def test_a_paused_worker_keeps_its_size_when_ticks_stop(deploy):
    site = deploy()
    worker, beat = site.worker("--autoscale=16,1"), site.beat()
    site.ticks(1)
    site.pin(5)
    site.until(lambda status: status["current"] == 5)
    site.pause()
    site.until(lambda status: status["state"] == "paused")
    beat.kill()
    wait_for(lambda: "keeping to the last allowance" in worker.output)
    assert site.stats()["autoscaler"] == {"max": 5, "min": 5, "current": 5, "qty": 0}


def test_the_report_names_exactly_the_late_tasks_and_why(deploy):
    site = deploy({"TARGET_WAIT": 5})
    worker = site.steered("-c", "2")
    site.send(30, 0, "other")
    site.finish()
    site.send(2, 8, "long")
    site.send(5, 0)
    site.finish()
    site.ticks(2)
    worker.kill()
    site.until(lambda status: not status["workers"])
    site.send(3, 0, "loading")
    site.until(lambda status: status["oldest_wait"] > 6)
    site.worker("-c", "3")
    site.finish()
    site.ticks(2)
    report = site.report()
    assert (report["started"], report["late"]) == (40, 8)
    late = {name: task["causes"] for name, task in report["tasks"].items() if task["late"]}
    assert late == {"short": {"at the maximum": 5}, "loading": {"no worker": 3}}
    assert report["p95_wait"] == pytest.approx(site.waits()[37], rel=0.15)
    assert "at the maximum" in site.manage("qrot_report").stdout


def test_memory_saved_agrees_with_the_process_table(deploy):
    site = deploy({"DRY_RUN": True})
    worker = site.worker("-c", "6")
    site.send(18, 0.5, "hungry", padding=50)
    site.finish()
    own = [psutil.Process(child.pid).memory_full_info().uss / 2**20 for child in worker.children()]
    site.beat(QROT={})
    size_becomes(worker, 1)
    site.ticks(6)
    site.query("delete from celery_qrot_sample")
    site.ticks(4)
    assert site.report()["memory_saved_mb"] == pytest.approx(sum(own) * 5 / 6, rel=0.2)
