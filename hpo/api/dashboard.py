"""Serves the stock optuna-dashboard in this process, and refuses writes that could do harm."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

import optuna_dashboard
from a2wsgi import WSGIMiddleware
from fastapi import FastAPI
from optuna.storages import RDBStorage
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from hpo.api.problems import problem
from hpo.report.spreadsheet import cells
from hpo.store.database import Database

# Its URLs are absolute, so it cannot be mounted under a prefix.
_PATHS = (
    "/dashboard",
    "/dashboard/{rest:path}",
    "/api/{rest:path}",
    "/static/{rest:path}",
    "/csv/{rest:path}",
    "/favicon.ico",
)
_NOTE = re.compile(r"/api/studies/\d+(/\d+)?/note")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_CONNECTIONS = 2


class Dashboard:
    def __init__(self, database: Database) -> None:
        pool = {"pool_pre_ping": True, "pool_size": _CONNECTIONS, "max_overflow": 0}
        storage = RDBStorage(database.url.render_as_string(hide_password=False), engine_kwargs=pool)
        self._bottle = optuna_dashboard.wsgi(storage)
        self._app: Any = WSGIMiddleware(self._serve, workers=_CONNECTIONS)

    def install(self, app: FastAPI) -> None:
        app.router.routes += [Route(path, self, include_in_schema=False) for path in _PATHS]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writes_note = scope["method"] == "PUT" and _NOTE.fullmatch(scope["path"])
        if scope["method"] in ("GET", "HEAD") or writes_note:
            await self._app(scope, receive, send)
            return
        detail = (
            "The dashboard can only look, and keep notes. Change studies on the service's pages."
        )
        await problem(Request(scope), 403, detail)(scope, receive, send)

    def _serve(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        if not environ["PATH_INFO"].startswith("/csv/"):
            return self._bottle(environ, start_response)

        def without_length(status: str, headers: list[tuple[str, str]], *rest: Any) -> Any:
            return start_response(
                status, [h for h in headers if h[0].lower() != "content-length"], *rest
            )

        return [_without_formulas(b"".join(self._bottle(environ, without_length)))]


def _without_formulas(table: bytes) -> bytes:
    safe = io.StringIO()
    for row in csv.reader(io.StringIO(table.decode())):
        csv.writer(safe).writerow(
            [cell if _NUMBER.fullmatch(cell) else cells([cell])[0] for cell in row]
        )
    return safe.getvalue().encode()
