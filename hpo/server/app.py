"""Builds the FastAPI application, and serves it with the controller in a process beside it."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from hpo.config.retraining import RetrainSpec
from hpo.config.study_file import NO_AGENT, StudySpec
from hpo.config.sweep_file import SweepSpec
from hpo.schemas.ask_tell import EpochReport, FinalReport
from hpo.server import problems
from hpo.server.access import Credentials, Guard, is_loopback
from hpo.server.chores import start_chore
from hpo.server.dashboard import Dashboard
from hpo.server.examples import EXAMPLES
from hpo.server.metrics import Metrics, Timing
from hpo.server.pages import datasets as dataset_pages
from hpo.server.pages import launch, site
from hpo.server.pages import studies as study_pages
from hpo.server.pages import sweeps as sweep_pages
from hpo.server.routes import datasets, external, service, studies, sweeps
from hpo.server.supervisor import Supervisor
from hpo.service import outside
from hpo.service.context import Context
from trials.common.errors import InputError, shown
from trials.common.task import KINDS
from trials.rl.agents.registry import AGENTS

_DRAIN_SECONDS = 3
# A request that holds a study's row must get the interpreter back soon after each statement.
_SWITCH_SECONDS = 0.0005

ROUTERS = (
    *(each.router for each in (studies, external, datasets, sweeps, service)),
    *(studies.events, sweeps.schedules, service.probes),
    *(each.router for each in (site, launch)),
    *(each.router for each in (study_pages, sweep_pages, dataset_pages)),
)
_UNSEEN_MODELS: tuple[type[BaseModel], ...] = (
    StudySpec,
    SweepSpec,
    RetrainSpec,
    EpochReport,
    FinalReport,
    problems.Problem,
)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds what FastAPI cannot see: the bodies that we read ourselves, and the bearer token."""
        document = super().openapi()
        if "security" not in document:
            tasks = {name: kind.spec for name, kind in KINDS.items()}
            _, found = models_json_schema(
                [(model, "validation") for model in (*_UNSEEN_MODELS, *tasks.values())],
                ref_template="#/components/schemas/{model}",
            )
            schemas = document["components"]["schemas"]
            schemas |= found["$defs"]
            keys = schemas["StudySpec"]["properties"]
            links = {name: f"#/components/schemas/{spec.__name__}" for name, spec in tasks.items()}
            keys["task"] = {
                "oneOf": [{"$ref": link} for link in links.values()],
                "discriminator": {"propertyName": "kind", "mapping": links},
            }
            keys["agent"]["enum"] = [*AGENTS, NO_AGENT]
            del schemas["TaskSpec"]
            for name, example in EXAMPLES.items():
                schemas[name]["examples"] = [example]
            document["components"]["securitySchemes"] = {
                "token": {"type": "http", "scheme": "bearer"}
            }
            document["security"] = [{"token": []}]
        return document


def create_app(
    context: Context,
    credentials: Credentials,
    supervisor: Supervisor,
    stopping: Callable[[], bool],
) -> FastAPI:
    app = _Api(
        title="rainbow-hpo",
        version=version("rainbow-hpo"),
        description="Hyperparameter studies for deep reinforcement learning.",
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context, app.state.credentials = context, credentials
    app.state.supervisor, app.state.stopping = supervisor, stopping
    app.state.metrics = Metrics(context, supervisor)
    for router in ROUTERS:
        refusals = problems.documented(401, 403, 413, 422, 503)
        app.include_router(router, responses=None if router is service.probes else refusals)
    Dashboard(context).install(app)
    problems.install(app)
    app.add_middleware(Guard, credentials=credentials, context=context)
    app.add_middleware(Timing, metrics=app.state.metrics)
    return app


def _tokens(host: str) -> tuple[str | None, str | None]:
    write, read = (
        os.environ.get(name, "").strip() or None for name in ("HPO_TOKEN", "HPO_READ_TOKEN")
    )
    if not write and not is_loopback(host):
        raise InputError(
            f"--host is {shown(host)}, which is beyond loopback, and HPO_TOKEN is not set. Set it "
            "to a long random secret, such as the output of `openssl rand -hex 32`."
        )
    if read and write in (None, read):
        raise InputError(
            "HPO_READ_TOKEN needs a different HPO_TOKEN beside it, or anyone could write."
        )
    return write, read


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1_024)
    except OSError as error:
        raise InputError(
            f"--host {host} with --port {port} cannot be used: {error.strerror}. Choose others."
        ) from None
    # Inherited by each connection. Without it, a kept-alive one waits 40 ms for every answer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(context: Context, *, host: str, port: int, workers: int | None) -> None:
    tokens = _tokens(host)
    sys.setswitchinterval(_SWITCH_SECONDS)
    with _listen(host, port) as listener, ExitStack() as running:
        credentials = Credentials(context.database, *tokens)
        supervisor = Supervisor(context, workers)
        running.callback(supervisor.stop)
        stopping = threading.Event()
        running.callback(stopping.set)
        # Here and not beside the controller, since leases must not run out while the API is down.
        start_chore(partial(outside.end_overdue, context), outside.LOOK_SECONDS, stopping)
        app = create_app(context, credentials, supervisor, lambda: server.should_exit)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS)
        server: uvicorn.Server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has drained, which would skip our own draining.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        address = f"[{host}]" if ":" in host else host
        print(
            f"Serving on http://{address}:{listener.getsockname()[1]} (pages at /, Optuna at "
            f"/dashboard, the API at /docs), with the database at {context.database.label}",
            file=sys.stderr,
            flush=True,
        )
        server.run([listener])
