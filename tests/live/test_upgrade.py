"""From the first release, whose code is taken from git."""

import json
import re
import subprocess
import time

import pytest
from redis import Redis

from ..servers import wait_for
from ..site import ROOT, size_becomes

RELEASED = "87d2286"
TABLES = ("pool", "sample", "decision", "task")
VISIT = """
from django.test import Client
(client := Client()).force_login(User.objects.get(username="viewer"))
for page in "pool/ pool/1/change/ decision/ decision/1/change/ task/ latetasks/ incident/".split():
    assert client.get("/admin/celery_qrot/" + page).status_code == 200, page
assert client.post("/admin/celery_qrot/pool/1/change/", {"do": "resume"}).status_code == 302
"""
VIEWER = """
user = User.objects.create(username="viewer", is_staff=True)
user.user_permissions.set(Permission.objects.filter(content_type__app_label="celery_qrot"))
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(
        ["git", "archive", RELEASED, "celery_qrot", "docs"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout lacks the history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture
def old(released):
    return {"PYTHONPATH": f"{released}:{ROOT}"}


@pytest.fixture
def site(deploy, old):
    site = deploy({"TARGET_WAIT": 5}, migrated=False)
    site.manage("migrate", check=True, env=old)
    return site


def stop(process):
    process.popen.terminate()
    exits_cleanly(process)


def exits_cleanly(process):
    process.popen.wait(60)
    assert not re.search("ERROR|Traceback", process.output), process.output


def test_a_database_that_it_wrote_opens_whole(site, old):
    site.manage("shell", "-c", VIEWER, check=True, env=old)
    worker, beat = site.worker("-c", "6", env=old), site.beat(env=old)
    site.send(40, 0.5)
    site.finish()
    wait_for(lambda: site.query("select runs from celery_qrot_task") == [(40,)])
    site.pin(3)
    size_becomes(worker, 3)
    site.until(lambda status: status["current"] == 3)
    site.pause()
    site.until(lambda status: status["state"] == "paused")
    stop(beat)
    columns = {t: [c[1] for c in site.query(f"pragma table_info(celery_qrot_{t})")] for t in TABLES}

    def contents():
        quoted = {
            table: ", ".join(f'"{name}"' for name in names) for table, names in columns.items()
        }
        return [site.query(f"select {quoted[t]} from celery_qrot_{t} order by id") for t in TABLES]

    before = contents()
    site.manage("migrate", check=True)
    assert contents() == before
    assert site.query("select sum(saved_seconds) > 0 from celery_qrot_sample") == [(1,)]
    assert site.report()["started"] == 40
    worker.kill()
    site.worker("-c", "6")  # As after a deploy, it starts at its own size.
    result = site.manage("qrot_scale", "--json", check=True)
    assert result.stderr == ""
    assert json.loads(result.stdout)["pools"]["celery"]["reason"].endswith("3: the pool is paused")
    assert site.query("select runs from celery_qrot_task") == [(40,)]  # None is counted again.
    site.manage("shell", "-c", VISIT, check=True)
    assert site.tick()["celery"]["rule"] == "pinned"


@pytest.mark.parametrize("order", [("migrate", "beat", "worker"), ("worker", "beat", "migrate")])
def test_a_rolling_deploy_loses_nothing_and_nothing_raises(site, old, redis, order):
    start = {"worker": lambda **env: site.worker("-c", "6", **env), "beat": site.beat}
    running = {name: starter(env=old) for name, starter in start.items()}
    service = Redis.from_url(redis.url)
    for step in order:
        site.send(24, 1, "calling")  # They cannot end until the service has tokens.
        wait_for(lambda: site.running() == 6)
        if step in running:
            site.stats()  # Stock Celery repeats a task if it is stopped before acknowledging it.
            running[step].popen.terminate()
        service.rpush("tokens", *range(6))
        if step in running:
            exits_cleanly(running[step])
            running[step] = start[step]()
        else:
            site.manage("migrate", check=True)
        site.finish()
        service.delete("tokens")
        size_becomes(running["worker"], 6 if (step, order[0]) == ("beat", "migrate") else 1)
    assert site.until(lambda status: status.get("allowance") == 6)["at"] < time.time()
    assert site.manage("qrot_status", check=True, env=old).stdout.count("scaling") == 1
    for process in running.values():
        stop(process)


def test_its_manuals_examples_still_work(site, released):
    pages = "".join(page.read_text() for page in released.glob("docs/*.md"))
    examples = re.findall(r"```python\n(.*?)```", pages, re.S)
    backends = re.findall(r"^\| `(\w+\.[A-Z][A-Za-z]+)` \|", pages, re.M)
    paths = [
        *re.findall(r'"(celery_qrot\.\w+\.[\w.]+)"', pages),
        *(f"celery_qrot.scalers.{b}" for b in backends),
    ]
    check = f"""
import celery_qrot.urls
from django.core.checks import run_checks
from django.test import override_settings
from django.utils.module_loading import import_string
for code in {examples!r}:
    exec(code, names := {{"INSTALLED_APPS": []}})
    with override_settings(QROT=names.get("QROT", {{}})):
        assert run_checks() == [], code
print(len([import_string(path) for path in {paths!r}]))
"""
    assert int(site.manage("shell", "-v", "0", "-c", check, check=True).stdout) > 4
