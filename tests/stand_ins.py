"""Many workers in one thread, which answer over Redis as real ones do."""

import base64
import json
import threading
import time
import uuid
from contextlib import contextmanager

from redis import Redis

from celery_qrot.worker.report import WIRE

from .rig import report


class StandIns:
    def __init__(self, url, count):
        self._client, self._awake, self._stopped = Redis.from_url(url), threading.Event(), False
        self._reports = [
            WIRE.dump_python(report(f"w{n}@stand-in"), mode="json", exclude_defaults=True)
            for n in range(count)
        ]
        self._thread = threading.Thread(target=self._run)

    @contextmanager
    def stalled(self):
        """Afterwards they answer every question that they missed."""
        self._awake.clear()
        yield
        self._awake.set()

    def __enter__(self):
        self._awake.set()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped = True
        self._awake.set()
        self._thread.join()

    def _run(self):
        with self._client.pubsub(ignore_subscribe_messages=True) as listener:
            listener.psubscribe("/0.celery.pidbox")
            while self._awake.wait() and not self._stopped:
                if message := listener.get_message(timeout=0.05):
                    request = json.loads(base64.b64decode(json.loads(message["data"])["body"]))
                    if request["method"] == "qrot_report":
                        self._answer(request)

    def _answer(self, request):
        route = request["reply_to"]
        for each in self._reports:
            body = json.dumps({each["name"]: {**each, "clock": time.time()}})
            properties = {
                "body_encoding": "base64",
                "delivery_info": route,
                "delivery_tag": uuid.uuid4().hex,
            }
            envelope = {
                "body": base64.b64encode(body.encode()).decode(),
                "content-encoding": "utf-8",
                "content-type": "application/json",
                "headers": {"ticket": request["ticket"], "clock": 0},
                "properties": properties,
            }
            self._client.lpush(f"{route['routing_key']}.{route['exchange']}", json.dumps(envelope))
