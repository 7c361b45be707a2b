import os
import re
import sys
from contextlib import ExitStack

import pytest
from hypothesis import settings as hypothesis
from pytest_httpserver import HTTPServer

from . import servers
from .site import Site

hypothesis.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.load_profile("seeded")

# Nothing may reach a real account or a metadata address.
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)
for name in ("APPSIGNAL_APP_ID", "APPSIGNAL_API_TOKEN", "HEROKU_API_KEY", "CELERY_BROKER_URL"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def django_db_modify_db_settings(tmp_path_factory):
    """TEST_DATABASE picks the server. SQLite is a file, because ticks use threads."""
    from django.conf import settings

    database = settings.DATABASES["default"]
    if kind := os.environ.get("TEST_DATABASE"):
        from django.db import connections

        with getattr(servers, kind)() as server:
            database.update(server)
            del connections["default"]
            yield
    else:
        database["TEST"]["NAME"] = str(tmp_path_factory.mktemp("db") / "test.sqlite3")
        yield


@pytest.fixture
def httpserver():
    """One for each test, so that a request which timed out cannot reach the next."""
    with HTTPServer("127.0.0.1") as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with servers.Redis(tmp_path) as server:
        yield server


@pytest.fixture
def deploy(tmp_path, request):
    """Builds a Site, on its own Redis unless given a broker."""
    with ExitStack() as stack:

        def build(qrot=None, broker=None, **options):
            broker = broker or request.getfixturevalue("redis").url
            return stack.enter_context(Site(tmp_path, broker, qrot, **options))

        yield build
        for log in sorted(tmp_path.glob("*-*.log")):  # Shown if the test fails.
            lines = re.findall(
                r"^(?:\[.{24}|\w+Error)(?!.*(?:Task |Sending)).*", log.read_text(), re.M
            )
            print(f"--- {log}", *lines[-25:], sep="\n")


@pytest.fixture(
    scope="session",
    params=[pytest.param(n, marks=pytest.mark.xdist_group(f"rabbitmq{n}")) for n in (3, 4)],
)
def rabbitmq(request, tmp_path_factory):
    with servers.rabbitmq(tmp_path_factory.mktemp("rabbitmq"), request.param) as url:
        yield url


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    port = servers.free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with servers.Process(command, tmp_path_factory.mktemp("moto") / "log") as server:
        server.until(lambda: servers.listening(port))
        yield f"127.0.0.1:{port}"
