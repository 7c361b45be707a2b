"""A platform whose replicas are local workers, and scalers for tests."""

import json
import threading
import time
from itertools import count as numbers
from pathlib import Path

from celery_qrot.scalers import ReplicaScaler


class Local(ReplicaScaler):
    """Leaves its order in a file for `Platform`."""

    def __init__(self, path):
        self.path = Path(path)

    def count(self):
        return json.loads(self.path.read_text())["count"]

    def scale(self, count, leaving):
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps({"count": count, "leaving": list(leaving)}))
        draft.replace(self.path)


class Faulty(ReplicaScaler):
    def __init__(self, fault, token):
        self.fault, self.token = fault, token

    def count(self):
        if self.fault == "hangs":
            threading.Event().wait()
        raise RuntimeError(f"refused {self.token}")

    def scale(self, count, leaving):
        raise AssertionError("It was not counted.")


class Platform:
    """Starts workers after a delay, and stops them with SIGKILL: no grace hides a mistake."""

    def __init__(self, site, path, options, count=0, delay=1.0, node=None):
        self._node = node
        self.replicas, self.peak = {}, 0
        self._site, self._path, self._options, self._delay = site, path, options, delay
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run)
        Local(path).scale(count, [])

    @property
    def count(self):
        return Local(self._path).count()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _run(self):
        names, due = (f"r{number}" for number in numbers()), []
        while not self._stopped.wait(0.05):
            order = json.loads(self._path.read_text())
            for name in set(order["leaving"]) & set(self.replicas):
                self.replicas.pop(name).kill()
            while len(self.replicas) + len(due) > order["count"]:
                due.pop() if due else self.replicas.popitem()[1].kill()
            due += [time.monotonic() + self._delay] * (
                order["count"] - len(self.replicas) - len(due)
            )
            while due and due[0] <= time.monotonic():
                name, _ = next(names), due.pop(0)
                self.replicas[name] = self._site.worker(
                    *self._options, name=self._node or name, wait=False, env={"QROT_REPLICA": name}
                )
            self.peak = max(self.peak, len(self.replicas))


class ReadReplica:
    def db_for_read(self, model, **hints):
        return "replica"
