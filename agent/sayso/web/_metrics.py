"""Prometheus metrics: the store's counts at each scrape, and this server's response times."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sayso.gate import Store, read_store_metrics


class StoreCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        metrics, now = read_store_metrics(self._store), time.time()
        pending = GaugeMetricFamily("sayso_reviews_pending", "Waiting reviews.", labels=["route"])
        oldest = GaugeMetricFamily(
            "sayso_oldest_review_seconds", "Age of the oldest waiting review.", labels=["route"]
        )
        closed = GaugeMetricFamily(
            "sayso_reviews_closed", "Closed reviews.", labels=["route", "action"]
        )
        pending_by_route = dict.fromkeys(("ask", "escalate"), (0, 0.0))
        for status, route, count, oldest_opened_at in metrics.reviews:
            if status == "pending":
                pending_by_route[route] = count, now - oldest_opened_at
            else:
                closed.add_metric([route, status], count)
        for route, (count, age) in pending_by_route.items():
            pending.add_metric([route], count)
            oldest.add_metric([route], age)
        calls = GaugeMetricFamily("sayso_calls", "Evaluated calls.", labels=["route", "state"])
        for route, state, count in metrics.calls:
            calls.add_metric([route, state], count)
        yield from (pending, oldest, closed, calls)
        yield GaugeMetricFamily(
            "sayso_threads_due", "Running or runnable threads.", metrics.runnable_thread_count
        )


class RequestTimingMiddleware:
    """Measures the time from each request to the start of its response."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._histogram = Histogram(
            "sayso_http_request_seconds", "Response times.", ["route", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_and_measure(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "other")
                seconds = time.perf_counter() - start
                self._histogram.labels(route, message["status"]).observe(seconds)
            await send(message)

        await self._app(scope, receive, send_and_measure)
