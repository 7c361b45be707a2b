"""Real servers on free loopback ports."""

import fcntl
import glob
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

# Where `.ci/run` puts the programs that come from conda-forge.
TOOLS = Path(os.environ.get("QROT_TEST_TOOLS", Path.home() / ".cache" / "qrot-tools"))


def program(name, *places):
    """Skips without it, except in CI, where that would hide a missing install step."""
    folders = [folder for place in places for folder in glob.glob(str(place))]
    found = shutil.which(name, path=os.pathsep.join(folders) if places else None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def free_port():
    """From below the ephemeral range, in turn, so that parallel tests never pick the same."""
    with open(Path(tempfile.gettempdir()) / f"qrot-test-port-{os.getuid()}", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        port = int(file.read() or 0)
        while True:
            port = 12000 + (port + 20) % 12000  # A worker may take the next few for its metrics.
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("127.0.0.1", port))
                file.truncate(0)
                file.write(str(port))
                return port


def wait_for(condition, seconds=60, every=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Not within {seconds} s: {_source(condition)}"
        time.sleep(every)
    return value


def _source(function):
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else function


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """Leads its own process group, so that stopping it stops its children."""

    def __init__(self, command, log, env=None, **options):
        self.log = Path(log)
        with self.log.open("a") as output:
            self.popen = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
                start_new_session=True,
                **options,
            )
        self.pid = self.popen.pid

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def alive(self):
        return self.popen.poll() is None

    def children(self, recursive=False):
        found = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.pid).children(recursive):
                with suppress(psutil.NoSuchProcess):
                    found += [child] if child.status() != psutil.STATUS_ZOMBIE else []
        return found

    def until(self, condition, seconds=120):
        wait_for(lambda: not self.alive or condition(), seconds)
        assert self.alive, self.output
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        family = self.children(recursive=True) if self.alive else []
        with suppress(ProcessLookupError):
            os.killpg(self.pid, 9)
        for child in family:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Redis:
    def __init__(self, folder, *options, binary=None):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        network = ["--port", self.port, "--bind", "127.0.0.1"]
        storage = ["--dir", folder, "--save", "", "--dbfilename", f"{self.port}.rdb"]
        self._command = [binary or program("redis-server"), *network, *storage, *options]
        self._log = Path(folder) / f"redis-{self.port}.log"
        self.start()

    def start(self):
        self.process = Process(self._command, self._log).until(lambda: listening(self.port))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()


class Proxy:
    """A network that adds `delay` to each round trip, and can drop connections without a word."""

    def __init__(self, target, delay=0.0):
        self.port, self._target, self._delay = free_port(), target, delay
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets, self._dropped = [self._listener], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_silently(self):
        self._dropped.update(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [near, far]
                for route in ((near, far, self._delay), (far, near, 0)):
                    route[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=route, daemon=True).start()

    def _copy(self, source, sink, delay):
        with suppress(OSError):
            while (data := source.recv(1 << 20)) and source not in self._dropped:
                time.sleep(delay)
                sink.sendall(data)
            if source not in self._dropped:
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


@contextmanager
def sentinel(folder, master):
    port, config = free_port(), Path(folder) / "sentinel.conf"
    config.write_text(
        f"port {port}\nbind 127.0.0.1\ndir {folder}\n"
        f"sentinel monitor main 127.0.0.1 {master.port} 1\n"
        "sentinel down-after-milliseconds main 2000\n"
    )
    with Process([program("redis-server"), config, "--sentinel"], f"{config}.log") as process:
        process.until(lambda: listening(port))
        yield port


class RabbitUrl(str):
    """With the server's `port`, and `ctl` to run rabbitmqctl."""


@contextmanager
def rabbitmq(folder, major):
    place = "/usr/lib/rabbitmq/bin" if major == 3 else TOOLS / "rabbitmq4/lib/rabbitmq/sbin"
    binary, folder = program("rabbitmq-server", place), Path(folder)
    port, mapper = free_port(), free_port()
    path = os.environ["PATH"] if major == 3 else f"{TOOLS}/rabbitmq4/bin:{os.environ['PATH']}"
    (folder / "plugins").write_text("[].")
    env = {
        "PATH": path,
        "HOME": str(folder),
        "ERL_EPMD_PORT": str(mapper),
        "RABBITMQ_NODENAME": f"test{port}@localhost",
        "RABBITMQ_NODE_IP_ADDRESS": "127.0.0.1",
        "RABBITMQ_NODE_PORT": str(port),
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "logs"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
    }
    epmd = [shutil.which("epmd", path=path), "-port", mapper, "-address", "127.0.0.1"]
    with (
        Process(epmd, folder / "epmd.log"),
        Process([binary], folder / "server.log", env) as server,
    ):
        server.until(lambda: listening(port), 180)
        control = [Path(binary).with_name("rabbitmqctl"), "-n", env["RABBITMQ_NODENAME"]]
        url = RabbitUrl(f"amqp://guest:guest@127.0.0.1:{port}//")
        url.port = port
        url.ctl = lambda *words: subprocess.run(
            [*control, *words], env={**os.environ, **env}, check=True, capture_output=True
        )
        yield url


@contextmanager
def postgresql():
    initdb = program("initdb", "/usr/lib/postgresql/*/bin", *os.get_exec_path())
    user = pwd.getpwnam("nobody").pw_uid if os.getuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.getuid())
        port, data = free_port(), f"{folder}/data"
        setup = [initdb, data, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, user=user, cwd=folder, check=True, capture_output=True)
        command = [Path(initdb).with_name("postgres"), "-D", data, "-p", port, "-k", folder, "-F"]
        with Process(
            [*command, "-h", "127.0.0.1"], f"{folder}/log", user=user, cwd=folder
        ) as server:
            server.until(lambda: "ready to accept" in server.output)
            yield _database("postgresql", port, "test", "postgres")


@contextmanager
def mariadb():
    binary = program("mariadbd", "/usr/sbin", *os.get_exec_path())
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        options = [
            "--no-defaults",
            f"--datadir={folder}/data",
            f"--user={pwd.getpwuid(os.getuid()).pw_name}",
        ]
        subprocess.run([program("mariadb-install-db"), *options], check=True, capture_output=True)
        options += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        options += ["--skip-grant-tables", "--character-set-server=utf8mb4"]
        with Process([binary, *options], f"{folder}/log") as server:
            server.until(lambda: "ready for connections" in server.output)
            yield _database("mysql", port, "root", "mysql")


def _database(engine, port, user, name):
    return {
        "ENGINE": f"django.db.backends.{engine}",
        "HOST": "127.0.0.1",
        "PORT": port,
        "USER": user,
        "NAME": name,
    }
