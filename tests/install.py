"""The README's steps in a new project, outside the checkout. Run with `tox -e install`."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import pytest

from .browser import logged_in
from .live.test_standalone import BARE, FLASK, scales_and_shows
from .servers import Process, free_port, listening
from .site import ROOT, size_becomes

README = (ROOT / "README.md").read_text()
CELERY_APP = """
import os, time
from celery import Celery
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")

@app.task
def work():
    time.sleep(1)
"""


def wheel(folder):
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "build", "-o", folder, folder / "source"], check=True)
    [path] = folder.glob("*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(path).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"celery_qrot"}
    return path


def git(folder):
    return f"git+file://{ROOT}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git])
def test_a_new_project_that_follows_the_readme_scales_a_worker(
    source, tmp_path, redis, monkeypatch
):
    (project := tmp_path / "project").mkdir()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin", prepend=os.pathsep)
    monkeypatch.setenv("DJANGO_SUPERUSER_PASSWORD", "secret")
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE")

    def run(command):
        subprocess.run(command, shell=True, check=True, cwd=project)

    run(f"pip install -q {source(tmp_path)} && django-admin startproject mysite .")
    (project / "mysite/celery.py").write_text(CELERY_APP)
    (project / "mysite/__init__.py").write_text("from .celery import app as celery_app\n")
    with (project / "mysite/settings.py").open("a") as settings:
        settings.write(f"CELERY_BROKER_URL = {redis.url!r}\n")
        settings.write(re.search(r"```python\n(.*?)```", README, re.S)[1])
    migrate, *services = re.search(r"```sh\n(.*?)```", README, re.S)[1].splitlines()
    run(migrate)
    run("python manage.py createsuperuser --no-input --username me --email me@example.com")
    port = free_port()
    with ExitStack() as stack:
        worker, _, web = (
            stack.enter_context(Process(command.split(), tmp_path / "log", cwd=project))
            for command in (*services, f"python manage.py runserver 127.0.0.1:{port}")
        )
        size_becomes(worker, 8)
        size_becomes(worker, 1)
        burst = "from mysite.celery import work; [work.delay() for _ in range(300)]"
        run(f"python manage.py shell -c '{burst}'")
        size_becomes(worker, 8)
        web.until(lambda: listening(port))
        with logged_in(f"127.0.0.1:{port}", "me", "secret") as page:
            page.get_by_role("link", name="celery", exact=True).click()
            page.wait_for_load_state()
            assert page.locator("figure svg").first.bounding_box()["height"] > 100  # It is styled.
            page.locator("#content").get_by_role("link", name="History").click()
            page.get_by_text("8 → 1").wait_for()
        run("python manage.py qrot_status")


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("source", "app"), [(wheel, BARE), (git, FLASK)], ids=["wheel", "git"])
def test_an_app_without_django_works_from_a_new_environment(source, app, tmp_path, redis):
    (project := tmp_path / "project").mkdir()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run(
        [tmp_path / "venv/bin/pip", "install", "-q", "flask", source(tmp_path)], check=True
    )
    scales_and_shows(project, app, redis.url, tmp_path / "venv/bin/python")
