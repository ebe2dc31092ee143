"""Serves the stock optuna-dashboard in this process, and refuses writes that could do harm."""

import csv
import io
import json
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any, get_args

from a2wsgi import WSGIMiddleware
from fastapi import FastAPI, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from hpo.reporting.tables import cells
from hpo.schemas.access import ADMIN_NAME, Actor
from hpo.schemas.errors import AccessError
from hpo.schemas.run import FailReason, PruneReason
from hpo.server.pages.rendering import go_to
from hpo.service.context import Context
from hpo.service.redaction import WITHHELD, Redactor
from hpo.service.studies import Studies
from hpo.storage import audit, queries, schema
from hpo.storage.study import Study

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
_OF_STUDY = re.compile(r"/(?:api/studies|csv)/0*([0-9]{1,9})(?:/[\w/]*)?", re.ASCII)
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_ATTRIBUTE = "UserAttribute "
_CONNECTIONS = 2
_WINNER = "winner"
_REASONS = (*get_args(PruneReason), *get_args(FailReason))
_OUR_ATTRIBUTES = {(_WINNER, "True"), *(("reason", each) for each in _REASONS)}
_OUR_SCRIPT = '<script src="/assets/dashboard.js"></script>'


class Dashboard:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._uids: dict[int, str] = {}
        self._app: Any = WSGIMiddleware(self._serve, workers=_CONNECTIONS)

    @cached_property
    def _bottle(self) -> Any:
        import optuna_dashboard  # It loads scikit-learn, which would double the service's start-up.

        return optuna_dashboard.wsgi(self._context.database.optuna_storage)

    def install(self, app: FastAPI) -> None:
        app.get("/from-dashboard/{optuna_id}", include_in_schema=False)(self._own_page)
        app.router.routes += [Route(path, self, include_in_schema=False) for path in _PATHS]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        actor = Request(scope).state.actor
        if scope["method"] == "PUT" and (note := _NOTE.fullmatch(scope["path"])):
            scope["state"]["noted"] = await run_in_threadpool(self._allow_note, actor, int(note[1]))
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

    def _own_page(self, optuna_id: int) -> Response:
        """Leads from a study in the dashboard to its page here."""
        found = self._ours(optuna_id) if 0 <= optuna_id < 2**31 else []
        return go_to("studies", found[0].name) if found else go_to()

    def _allow_note(self, actor: Actor, optuna_id: int) -> str:
        """Returns the name of the study, if the actor may keep notes on it."""
        found = [(study.name, study.owner) for study in self._ours(optuna_id)]
        name, owner = found[0] if found else (str(optuna_id), ADMIN_NAME)
        actor.require_owner("study", name, owner)
        return name

    def _serve(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        path, actor = environ["PATH_INFO"], environ["asgi.scope"]["state"]["actor"]
        of_study, answer = _OF_STUDY.fullmatch(path), list[Any]()
        if not path.startswith(("/dashboard", "/csv/", "/api/studies/")):
            return self._bottle(environ, start_response)
        studies = self._ours(int(of_study[1])) if of_study else []
        redactor = Redactor(self._context.acting_as(actor), *studies)
        # It reads more spellings of an id than we do, and its own plots quote every attribute.
        if not (of_study or path.startswith("/dashboard")) or (
            redactor.withholds and "/plot/" in path
        ):
            start_response("404 Not Found", [("Content-Type", "application/json")])
            return [b'{"reason": "There is nothing here for this token."}']
        self._forget_predecessors(studies)
        environ.pop("HTTP_RANGE", None)
        text = b"".join(self._bottle(environ, lambda *sent: answer.extend(sent))).decode()
        status = answer[0]
        headers = [header for header in answer[1] if header[0].lower() != "content-length"]
        if status.startswith("204") and (noted := environ["asgi.scope"]["state"].get("noted")):
            with self._context.database.writing() as connection:
                audit.record(connection, actor, "note", "study", noted)
            # Its own editor reads JSON from the answer.
            status, headers, text = "200 OK", [("Content-Type", "application/json")], "{}"
        elif path.startswith("/csv/"):
            text = _without_formulas(text, redactor)
        elif path.startswith("/dashboard"):
            text = text.replace("</head>", f"{_OUR_SCRIPT}</head>")
        elif text.startswith("{"):
            answered = json.loads(text)
            if studies and status.startswith("200"):
                self._align(answered, studies[0])
            text = json.dumps(answered if actor.is_admin else _redacted(answered, redactor))
        start_response(status, headers)
        return [text.encode()]

    def _align(self, answer: dict[str, Any], study: Study) -> None:
        """Puts in our best trials, winner and importances. Its own ignore constraints and ranks."""
        from optuna_dashboard._serializer import serialize_attrs, serialize_frozen_trial

        storage = self._context.database.optuna_storage
        if "param_importances" in answer:
            kinds = {
                d.name: f"{d.type.capitalize()}Distribution" for d in study.plan.space.searched()
            }
            answer["param_importances"][:1] = [
                [
                    {"name": name, "importance": share, "distribution": kinds[name]}
                    for name, share in Studies(self._context).importances(study.name).items()
                ]
            ]
        if "best_trials" not in answer:
            return
        leader, several = study.progress.leader, study.plan.objectives.several
        numbers = list(study.progress.front) if several else [leader.best.number] if leader else []
        ids = (storage.get_trial_id_from_study_id_trial_number(study.optuna_id, n) for n in numbers)
        best = (each for each in map(storage.get_trial, ids) if each.values)
        answer["best_trials"] = [serialize_frozen_trial(study.optuna_id, each, {}) for each in best]
        answer["user_attrs"] += serialize_attrs(study.user_attrs)
        if study.result:
            answer["union_user_attrs"].append({"key": _WINNER, "sortable": False})
            for trial in (*answer["trials"], *answer["best_trials"]):
                if trial["number"] == study.result.trial:
                    trial["user_attrs"].append({"key": _WINNER, "value": "True"})

    def _forget_predecessors(self, studies: list[Study]) -> None:
        """Empties the dashboard's caches, which go by id, where SQLite has given an id again."""
        from optuna_dashboard._importance import param_importance_cache

        for study in studies:
            if self._uids.get(study.optuna_id, study.uid) != study.uid:
                self._bottle._inmemory_cache.clear()
                param_importance_cache.clear()
            self._uids[study.optuna_id] = study.uid


def _redacted(value: Any, redactor: Redactor) -> Any:
    """Redacts the trials' attributes, one of which says why each stopped."""
    if isinstance(value, list):
        return [_redacted(each, redactor) for each in value]
    if not isinstance(value, dict):
        return redactor.text(value) if isinstance(value, str) and "<br>" in value else value
    if value.keys() == {"key", "value"}:
        return value | {"value": _attribute(value["key"], str(value["value"]), redactor)}
    return {key: _redacted(each, redactor) for key, each in value.items()}


def _attribute(name: str, text: str, redactor: Redactor) -> str:
    ours = not text or _NUMBER.fullmatch(text) or (name, text) in _OUR_ATTRIBUTES
    return text if ours else WITHHELD if redactor.withholds else redactor.text(text)


def _without_formulas(table: str, redactor: Redactor) -> str:
    header, *rows = [*csv.reader(io.StringIO(table))] or [[]]

    def cell(column: str, text: str) -> str:
        if column.startswith(_ATTRIBUTE):
            text = _attribute(column.removeprefix(_ATTRIBUTE), text, redactor)
        return text if _NUMBER.fullmatch(text) else str(cells([redactor.text(text)])[0])

    safe = io.StringIO()
    csv.writer(safe).writerows([cells(header), *(map(cell, header, row) for row in rows)])
    return safe.getvalue()
