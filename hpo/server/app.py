"""Builds the FastAPI application from its routes, pages and middleware."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from hpo.config.study_file import NO_AGENT, StudySpec
from hpo.config.sweep_file import SweepSpec
from hpo.schemas.ask_tell import EpochReport, FinalReport
from hpo.server import problems
from hpo.server.access import Guard
from hpo.server.credentials import Credentials
from hpo.server.dashboard import Dashboard
from hpo.server.examples import EXAMPLES
from hpo.server.metrics import Metrics, Timing
from hpo.server.pages import datasets as dataset_pages
from hpo.server.pages import launch, site
from hpo.server.pages import studies as study_pages
from hpo.server.pages import sweeps as sweep_pages
from hpo.server.routes import datasets, events, external, schedules, service, studies, sweeps
from hpo.server.supervisor import Supervisor
from hpo.service.context import Context
from trials.common.task import KINDS
from trials.rl.agents.registry import AGENTS

ROUTERS = (
    *(each.router for each in (studies, events, external, datasets, sweeps, schedules, service)),
    service.probes,
    *(each.router for each in (site, launch)),
    *(each.router for each in (study_pages, sweep_pages, dataset_pages)),
)
_UNSEEN_MODELS: tuple[type[BaseModel], ...] = (
    StudySpec,
    SweepSpec,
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
    app.add_middleware(Guard, credentials=credentials, operator=context.operator)
    app.add_middleware(Timing, metrics=app.state.metrics)
    return app
