"""Serves the stock optuna-dashboard in this process, and refuses writes that could do harm."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

import optuna_dashboard
from a2wsgi import WSGIMiddleware
from fastapi import FastAPI
from optuna.storages import RDBStorage
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from hpo.domain.access import ADMIN_NAME, Actor
from hpo.domain.errors import AccessError
from hpo.domain.study import Study
from hpo.report.spreadsheet import cells
from hpo.service.context import Context
from hpo.service.veil import Veil
from hpo.store import audit, queries, schema

# Its URLs are absolute, so it cannot be mounted under a prefix.
_PATHS = (
    "/dashboard",
    "/dashboard/{rest:path}",
    "/api/{rest:path}",
    "/static/{rest:path}",
    "/csv/{rest:path}",
    "/favicon.ico",
)
_NOTE = re.compile(r"/api/studies/([0-9]{1,9})(/[0-9]+)?/note")
_OF_STUDY = re.compile(r"/(?:api/studies|csv)/0*([0-9]{1,9})")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_CONNECTIONS = 2


class Dashboard:
    def __init__(self, context: Context) -> None:
        self._context, database = context, context.database
        url = database.url.render_as_string(hide_password=False)
        self._storage = RDBStorage(url, engine_kwargs=database.engine_options(_CONNECTIONS))
        self._bottle = optuna_dashboard.wsgi(self._storage)
        self._app: Any = WSGIMiddleware(self._serve, workers=_CONNECTIONS)

    def install(self, app: FastAPI) -> None:
        app.router.routes += [Route(path, self, include_in_schema=False) for path in _PATHS]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        actor = Request(scope).state.actor
        if scope["method"] == "PUT" and (note := _NOTE.fullmatch(scope["path"])):
            await run_in_threadpool(self._allow_note, actor, int(note[1]))
        elif scope["method"] not in ("GET", "HEAD"):
            raise AccessError(
                "The dashboard only looks, and keeps notes. Change studies on the service's pages."
            )
        await self._app(scope, receive, send)

    def _ours(self, optuna_id: int) -> list[Study]:
        with self._context.database.reading() as connection:
            return queries.studies_where(
                connection, schema.studies.c.optuna_id == optuna_id, limit=1
            )

    def _allow_note(self, actor: Actor, optuna_id: int) -> None:
        found = [(study.name, study.owner) for study in self._ours(optuna_id)]
        name, owner = found[0] if found else (str(optuna_id), ADMIN_NAME)
        actor.require_owner("study", name, owner)
        with self._context.database.writing() as connection:
            audit.record(connection, actor, "note", "study", name)

    def _serve(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        path, actor = environ["PATH_INFO"], environ["asgi.scope"]["state"]["actor"]
        is_table, of_study = path.startswith("/csv/"), _OF_STUDY.match(path)
        if not is_table and (actor.is_admin or not of_study):
            return self._bottle(environ, start_response)

        def without_length(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
            return start_response(
                status, [h for h in headers if h[0].lower() != "content-length"], *rest
            )

        text = b"".join(self._bottle(environ, without_length)).decode()
        studies = self._ours(int(of_study[1])) if of_study else []
        veil = Veil(self._context.acting_as(actor), *studies)
        if is_table:
            return [_without_formulas(text, veil).encode()]
        return (
            [json.dumps(_veiled(json.loads(text), veil)).encode()]
            if text[:1] == "{"
            else [text.encode()]
        )


def _veiled(value: Any, veil: Veil) -> Any:
    """Veils the attribute that says why each trial stopped."""
    if isinstance(value, list):
        return [_veiled(each, veil) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("key") == "detail" and "value" in value:
        return value | {"value": veil.text(str(value["value"]))}
    return {key: _veiled(each, veil) for key, each in value.items()}


def _without_formulas(table: str, veil: Veil) -> str:
    safe = io.StringIO()
    for row in csv.reader(io.StringIO(table)):
        csv.writer(safe).writerow(
            [cell if _NUMBER.fullmatch(cell) else cells([veil.text(cell)])[0] for cell in row]
        )
    return safe.getvalue()
