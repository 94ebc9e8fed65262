"""A log line and Prometheus metrics for each request, and the store's own figures."""

import logging
import secrets
import time
from collections.abc import Iterator
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from smoothcert.store.facade import COUNTERS, GAUGES, Store

log = logging.getLogger(__name__)


class StoreCollector(Collector):
    """These figures are the whole service's, so every API process reports the same."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        for name, value in self._store.counters().items():
            yield CounterMetricFamily(f"smoothcert_{name}", COUNTERS[name], value)
        for name, value in self._store.gauges().items():
            yield GaugeMetricFamily(f"smoothcert_{name}", GAUGES[name], value)


def make_registry(store: Store) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(StoreCollector(store))
    ProcessCollector(registry=registry)
    return registry


class Monitoring:
    """Gives each request an id, and records how it was answered."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter(
            "smoothcert_http_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "smoothcert_http_request_seconds",
            "Time to the start of the answer, any `Prefer: wait` included.",
            ["method", "route"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        request_id = scope["state"]["request_id"] = secrets.token_hex(8)

        async def record(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({"X-Request-Id": request_id, "X-Content-Type-Options": "nosniff"})
                self._record(scope, message["status"], time.perf_counter() - began)
            await send(message)

        return await self._app(scope, receive, record)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from fixed sets, so that callers cannot make the series grow.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "OTHER"
        route = getattr(scope.get("route"), "path", "other")
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)
        fields = {
            "request": scope["state"]["request_id"],
            "method": method,
            "path": scope["path"][:200],
            "status": status,
            "milliseconds": round(1000 * seconds, 1),
            "owner": scope["state"].get("owner"),
        }
        if route.startswith("/v1/jobs/"):
            fields["job"] = scope["path_params"].get("id", "")[:200]
        log.log(logging.DEBUG if method == "GET" and status < 400 else logging.INFO, "Request answered", extra=fields)
