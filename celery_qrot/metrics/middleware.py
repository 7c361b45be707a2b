"""Time spent in Django views, by route, counted while requests are still running."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from prometheus_client import Counter

from .tracer import trace

WORKED = Counter("qrot_http_worked_seconds", "Seconds spent serving requests.", ["route"])


class TraceRequests:
    async_capable = sync_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response = get_response
        if iscoroutinefunction(get_response):
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if iscoroutinefunction(self):
            return self._call_async(request)
        with ExitStack() as request.qrot_traces:
            return self._get_response(request)

    async def _call_async(self, request: Any) -> Any:
        with ExitStack() as request.qrot_traces:
            return await self._get_response(request)

    def process_view(self, request: Any, *_: Any) -> None:
        request.qrot_traces.enter_context(trace(WORKED.labels("/" + request.resolver_match.route)))
