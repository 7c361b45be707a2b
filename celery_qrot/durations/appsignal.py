"""Mean durations for all tasks, in one request to AppSignal."""

import logging
import math
from collections.abc import Container, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import requests

from ..config import TIMEFRAME_HOURS, AppSignal
from ..text import printable, redact

TIMEOUT = 10
MOST_ROWS = 1000
METRIC = "transaction_duration"
TAGS = {"namespace": "*", "action": "*"}
QUERY = """query ($appId: String!, $timeframe: TimeframeEnum!, $query: [MetricAggregation!]!) {
  app(id: $appId) { metrics { list(timeframe: $timeframe, query: $query) {
    rows { tags { key value } fields { key value } }
  } } }
}"""
STATUS_CAUSES = {
    401: "it refused the token",
    404: "it does not know the app id",
    422: "it could not process the query",
    429: "its rate limit was reached",
}

Row = tuple[dict[str, Any], dict[str, Any]]  # tags, fields


class Mean(NamedTuple):
    seconds: float
    runs: float


class Unavailable(Exception):
    """Its message is ours alone: a URL or a reply could quote the token."""


def fetch(conf: AppSignal, tasks: Container[str] = ()) -> tuple[dict[str, Mean], bool]:
    """The means by task name, and whether the page was full, so that some may be missing.

    Outside the namespaces of background work, only actions named in `tasks` are tasks.
    """
    if not (conf.app_id and conf.token):
        raise Unavailable("APP_ID or TOKEN is not set, nor is its environment variable")
    try:
        rows = list(_rest(conf) if conf.api == "rest" else _graphql(conf))
        return _means(rows, tasks), len(rows) >= MOST_ROWS
    except requests.Timeout:
        cause = f"it did not answer within {TIMEOUT} s"
    except ValueError, KeyError, TypeError, AttributeError:
        cause = "its reply was not the expected JSON"
    except requests.RequestException:
        cause = "it could not be reached"
    raise Unavailable(cause)


def _rest(conf: AppSignal) -> Iterator[Row]:
    end = datetime.now(UTC).replace(microsecond=0)
    hours = TIMEFRAME_HOURS[conf.timeframe]
    body = {
        "site_id": conf.app_id,
        "from": (end - timedelta(hours=hours)).isoformat(),
        "to": end.isoformat(),
        "resolution": "MINUTELY" if hours == 1 else "HOURLY",
        "select": [
            {"id": field.lower(), "name": METRIC, "tags": TAGS, "field": field, "aggregation": how}
            for field, how in (("MEAN", "AVERAGE"), ("COUNT", "SUM"))
        ],
        "group_by": [{"Tag": "action"}, {"Tag": "namespace"}],
        "limit": MOST_ROWS,
    }
    bearer = {"Authorization": f"Bearer {conf.token.get_secret_value().strip()}"}
    for row in _post(conf, "/api/v2/metrics/list", json=body, headers=bearer)["rows"]:
        yield row["group"], row["data"]


def _graphql(conf: AppSignal) -> Iterator[Row]:
    metric = {
        "name": METRIC,
        "headerType": "legacy",
        "tags": [{"key": key, "value": value} for key, value in TAGS.items()],
        "fields": [{"field": "MEAN", "aggregate": "AVG"}, {"field": "COUNT", "aggregate": "SUM"}],
    }
    variables = {"appId": conf.app_id, "timeframe": conf.timeframe, "query": [metric]}
    logging.getLogger("urllib3.connectionpool").addFilter(_hide_token)
    logging.getLogger("urllib3.connection").addFilter(_hide_token)
    token = {"token": conf.token.get_secret_value().strip()}
    reply = _post(conf, "/graphql", json={"query": QUERY, "variables": variables}, params=token)
    if reply.get("errors"):
        raise Unavailable("it answered the query with an error")
    for row in reply["data"]["app"]["metrics"]["list"]["rows"]:
        tags, fields = ({p["key"].lower(): p["value"] for p in row[k]} for k in ("tags", "fields"))
        yield tags, fields


def _post(conf: AppSignal, path: str, **request: Any) -> Any:
    url = conf.url.rstrip("/") + path
    response = requests.post(url, timeout=TIMEOUT, allow_redirects=False, **request)
    if (status := response.status_code) != 200:
        raise Unavailable(f"{STATUS_CAUSES.get(status, 'it failed')} (HTTP {status})")
    return response.json()


def _means(rows: list[Row], tasks: Container[str]) -> dict[str, Mean]:
    certain: dict[str, Mean] = {}
    likely: dict[str, Mean] = {}  # A page may have the same name as a task.
    for tags, fields in rows:
        action, namespace = tags.get("action") or "", tags.get("namespace") or ""
        if namespace.endswith(("background", "celery")) or action.startswith("run/"):
            means = certain
        elif action in tasks and namespace != "web":
            means = likely
        else:
            continue
        if action and 0 < (milliseconds := fields.get("mean") or 0) < math.inf:
            task, runs = printable(action.removeprefix("run/")), max(1, fields.get("count") or 1)
            before = means.get(task, Mean(0, 0))
            total = before.seconds * before.runs + milliseconds / 1000 * runs
            means[task] = Mean(total / (before.runs + runs), before.runs + runs)
    return likely | certain


def _hide_token(record: logging.LogRecord) -> bool:
    """GraphQL takes the token in the URL, which urllib3 logs."""
    if "token=" in (message := record.getMessage()):
        record.msg, record.args = redact(message), ()
    return True
