"""Collects the service's metrics for Prometheus."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hpo.schemas.documents import StudyState, TrialCounts
from hpo.schemas.errors import SqlError, UnavailableError
from hpo.server.supervisor import Supervisor
from hpo.service.context import Context
from hpo.storage import queries
from hpo.storage.workers import live_workers, prove_writable

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")


class Metrics(Collector):
    def __init__(self, context: Context, supervisor: Supervisor) -> None:
        self._context, self._supervisor = context, supervisor
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.requests = Histogram(
            "hpo_http_request_seconds",
            "Time until a response starts.",
            ["method", "route", "status"],
            registry=self._registry,
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        controller = self._supervisor
        yield GaugeMetricFamily(
            "hpo_controller_up", "Whether the controller is working.", int(not controller.trouble)
        )
        yield GaugeMetricFamily(
            "hpo_controller_silent_seconds", "Time since it last answered.", controller.silence
        )
        yield CounterMetricFamily(
            "hpo_controller_restarts", "Controllers that died or were stuck.", controller.restarts
        )
        try:
            prove_writable(self._context.database)
            with self._context.database.reading() as connection:
                studies, trials = (
                    queries.studies_by_state(connection),
                    queries.trials_by_state(connection),
                )
            workers = Counter(str(worker.state) for worker in live_workers(self._context.database))
        except (UnavailableError, SqlError):
            yield GaugeMetricFamily("hpo_database_up", "Whether the database takes writes.", 0)
            return
        yield GaugeMetricFamily("hpo_database_up", "Whether the database takes writes.", 1)
        for noun, states, counts in (
            ("studies", get_args(StudyState), studies),
            ("trials", TrialCounts.model_fields, trials),
            ("workers", ("idle", "busy"), workers),
        ):
            gauge = GaugeMetricFamily(f"hpo_{noun}", f"The database's {noun}.", labels=["state"])
            for state in states:
                gauge.add_metric([state], counts.get(state, 0))
            yield gauge


class Timing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The route's pattern, and never a caller's text, or labels would be unbounded.
                route = getattr(scope.get("route"), "path", "other")
                method = scope["method"] if scope["method"] in _METHODS else "other"
                series = self._metrics.requests.labels(method, route, message["status"])
                series.observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, timed)
