"""Celery without a Django project, as the manual has it."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
import requests

from ..browser import logged_in
from ..servers import Process, wait_for
from ..site import ROOT, size_becomes

MANUAL = (ROOT / "docs/without-django.md").read_text()
BARE, FLASK = re.findall(r"```python\n(.*?)```", MANUAL, re.S)[:2]
PROBE = """
import sys, time
app.conf.qrot["METRICS_TOKEN"] = "t"

@app.task
def work():
    time.sleep(2)
    print(f"Django imported: {'django.conf' in sys.modules}")
"""


def scales_and_shows(folder, source, broker, python=sys.executable):
    (folder / "tasks.py").write_text(source.replace("redis://localhost", broker) + PROBE)
    celery = ["env", "-u", "DJANGO_SETTINGS_MODULE", python, "-u", "-m", "celery", "-A", "tasks"]

    def run(*command):
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    with ExitStack() as stack:

        def start(name, *options):
            log = folder / f"{name}.log"
            return stack.enter_context(Process([*celery, name, *options], log, cwd=folder))

        worker, _ = start("worker", "-c", "4"), start("beat")
        size_becomes(worker, 4)
        size_becomes(worker, 1)
        burst = "[tasks.work.delay() for _ in range(4)]; print('django.conf' in sys.modules)"
        assert run(*celery[:4], "-c", f"import sys, tasks; {burst}") == "False\n"
        size_becomes(worker, 4)
        wait_for(lambda: worker.output.count("Django imported: False") == 4)
        assert (
            json.loads(run(*celery, "qrot", "status", "--json"))["pools"]["celery"]["maximum"] == 4
        )
        assert "FAULT" not in run(*celery, "qrot", "doctor")
        wait_for(lambda: "tasks.work" in run(*celery, "qrot", "report"))

        dashboard = start("qrot", "dashboard", "--port", "0")
        login = r"http://(\S+)/ +user: (\S+) +password: (\S+)"
        address, *account = wait_for(lambda: re.search(login, dashboard.output)).groups()
        metrics = requests.get(
            f"http://{address}/qrot/metrics", headers={"Authorization": "Bearer t"}
        )
        assert 'qrot_pool_max_concurrency{pool="celery"} 4' in metrics.text
        with logged_in(address, *account) as page:
            page.get_by_role("link", name="celery", exact=True).click()
            page.get_by_label("Slots").fill("3")
            page.get_by_role("button", name="Pin", exact=True).click()
            size_becomes(worker, 3)


@pytest.mark.parametrize("source", [BARE, FLASK], ids=["bare", "flask"])
def test_an_app_without_django_gets_all_of_the_product(tmp_path, redis, source):
    scales_and_shows(tmp_path, source, redis.url)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("app.conf.qrot = {'TARGET_WIAT': 1}", "Did you mean TARGET_WAIT?"),
        ("app.conf.qrot = {'DATABASE': 'oops://me:hunter2@host'}", "should be a URL like"),
        ("app.qrot_standalone = False", "call celery_qrot.install(app)"),
    ],
)
def test_a_wrong_set_up_is_named(tmp_path, line, message):
    (tmp_path / "tasks.py").write_text(f"{BARE}\n{line}")
    command = ["env", "-u", "DJANGO_SETTINGS_MODULE", sys.executable, "-m", "celery", "-A", "tasks"]
    result = subprocess.run(
        [*command, "qrot", "status"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert message in result.stderr
    assert "hunter2" not in result.stderr
