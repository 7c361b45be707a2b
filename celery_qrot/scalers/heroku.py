"""A Heroku formation. Heroku stops the highest-numbered dynos first."""

import os
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import requests

from .base import TIMEOUT, ReplicaScaler, highest_number_first

# The whole account shares 4,500 calls, refilled at 75 a minute. Leave some for deploys.
RESERVED_CALLS = 100
BACK_OFF = 60


class Heroku(ReplicaScaler):
    def __init__(
        self,
        app: str,
        process: str = "worker",
        token: str = "",
        url: str = "https://api.heroku.com",
    ) -> None:
        token = (token or os.environ.get("HEROKU_API_KEY", "")).strip()
        if not token:
            raise ValueError("set HEROKU_API_KEY, or the token option")
        self._headers = {
            "Accept": "application/vnd.heroku+json; version=3",
            "Authorization": f"Bearer {token}",
        }
        self._url = f"{url}/apps/{quote(app, safe='')}/formation/{quote(process, safe='')}"
        self._process = process
        self._quiet_until = 0.0

    def count(self) -> int:
        if time.monotonic() < self._quiet_until:
            raise RuntimeError("waiting for Heroku's rate limit to refill")
        return self._call("GET")["quantity"]

    def scale(self, count: int, leaving: Sequence[str]) -> None:
        self._call("PATCH", json={"quantity": count})

    def removal_order(self, replicas: Sequence[str]) -> Sequence[str] | None:
        if replicas and all(name.startswith(f"{self._process}-") for name in replicas):
            return None  # On the Fir generation dynos have random names, and any may go.
        return highest_number_first(replicas, f"{self._process}.")

    def _call(self, method: str, **body: Any) -> Any:
        response = requests.request(
            method, self._url, headers=self._headers, timeout=TIMEOUT, **body
        )
        remaining = int(response.headers.get("RateLimit-Remaining", RESERVED_CALLS))
        if response.status_code == 429 or remaining < RESERVED_CALLS:
            self._quiet_until = time.monotonic() + BACK_OFF
        response.raise_for_status()
        return response.json()
