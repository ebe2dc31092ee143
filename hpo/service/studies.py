"""Serves studies from the database, with the methods that the client has for those on a server."""

import json
from functools import partial
from pathlib import Path
from typing import IO, Any

from sqlalchemy import ColumnElement

from hpo.config import yaml_files
from hpo.config.retraining import RetrainSpec
from hpo.reporting.comparison import compared
from hpo.reporting.curves import Charted, curves_csv
from hpo.schemas.access import ADMIN_NAME, AuditDocument
from hpo.schemas.documents import (
    MOST_COMPARED,
    Comparison,
    EventDocument,
    StudyDocument,
    TrialDocument,
)
from hpo.schemas.page import Page
from hpo.service import export, lifecycle, winners
from hpo.service.context import Context
from hpo.service.planning import Draft, draft_study
from hpo.service.redaction import Redactor
from hpo.service.retraining import draft_retraining
from hpo.storage import audit, queries, schema
from hpo.storage.study import Study
from trials.common.choices import unpacked_params
from trials.common.errors import InputError, shown
from trials.common.fields import validated


def position(cursor: str | None) -> int | None:
    if cursor is None:
        return None
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise InputError(f"cursor is {shown(cursor)}. Pass the `next` of the page before.")
    return int(cursor)


class Studies:
    def __init__(self, context: Context) -> None:
        self.context = context

    def submit_file(
        self, path: Path, *, to_run_here: bool = False, accept_changes: bool = False
    ) -> StudyDocument:
        """Creates the study, or extends it where the file's budget has grown."""
        written = yaml_files.read_file(path, self.context.limits)
        draft = draft_study(written, self.context, path.resolve().parent)
        return self.submit_draft(draft, to_run_here=to_run_here, accept_changes=accept_changes)

    def submit_draft(
        self, draft: Draft, *, to_run_here: bool, accept_changes: bool = False
    ) -> StudyDocument:
        if to_run_here and draft.plan.driven_by == "workers":
            raise InputError(
                f"task.kind is {draft.plan.kind.name!r}, so outside workers drive it over REST and "
                "`hpo run` has nothing to train. Start `hpo serve`, and use `hpo submit` and "
                "`hpo worker`."
            )
        study, _ = lifecycle.submit(
            self.context, draft, may_extend=True, accept_changes=accept_changes
        )
        return self.described(study)

    def stored(self, name: str) -> Study:
        with self.context.database.reading() as connection:
            return queries.study(connection, name)

    def study(self, name: str) -> StudyDocument:
        return self.described(self.stored(name))

    def described(self, study: Study) -> StudyDocument:
        return Redactor(self.context, study).document(study.document())

    def studies(self, limit: int = 100, cursor: str | None = None) -> Page[StudyDocument]:
        return self.studies_where([], limit, cursor).followed_by(partial(self.studies, limit))

    def studies_where(
        self, conditions: list[ColumnElement[bool]], limit: int, cursor: str | None
    ) -> Page[StudyDocument]:
        before = position(cursor)
        older = [] if before is None else [schema.studies.c.id < before]
        with self.context.database.reading() as connection:
            found = queries.studies_where(connection, *conditions, *older, limit=limit + 1)
        following = str(found[limit - 1].id) if len(found) > limit else None
        return Page[StudyDocument](items=list(map(self.described, found[:limit])), next=following)

    def trials(self, name: str, limit: int = 100, cursor: str | None = None) -> Page[TrialDocument]:
        onward = schema.trials.c.number >= (position(cursor) or 0)
        with self.context.database.reading() as connection:
            study = queries.study(connection, name)
            found = queries.runs_where(connection, study, "search", onward, limit=limit + 1)
        following = str(found[limit].number) if len(found) > limit else None
        redactor = Redactor(self.context, study)
        items = [redactor.document(TrialDocument.of(trial)) for trial in found[:limit]]
        page = Page[TrialDocument](items=items, next=following)
        return page.followed_by(partial(self.trials, name, limit))

    def trial(self, name: str, number: int) -> TrialDocument:
        with self.context.database.reading() as connection:
            study = queries.study(connection, name)
            trial = queries.run(connection, study, "search", number)
        return Redactor(self.context, study).document(TrialDocument.of(trial))

    def log(self, name: str, number: int) -> str:
        with self.context.database.reading() as connection:
            study = queries.study(connection, name)
            trial = queries.run(connection, study, "search", number)
        (redactor := Redactor(self.context, study)).require_open(study, "log")
        folder = self.context.home.study(study.uid)
        headings = {part.key: f"hpo: in {part.name}\n" for part in trial.parts if part.name}
        logs = [
            headings.get(key, "") + path.read_text(errors="replace")
            for key in trial.keys
            if (path := folder.log(*key)).is_file()
        ]
        return redactor.text("".join(logs))

    def replay(self, name: str, number: int) -> dict[str, Any]:
        with self.context.database.reading() as connection:
            study = queries.study(connection, name)
            trial = queries.run(connection, study, "search", number)
        spec: dict[str, Any] = Redactor(self.context, study).settings(
            winners.replay_spec(self.context, study, trial), local=study.owner == ADMIN_NAME
        )
        return spec

    def params(self, name: str, *, as_space: bool = False) -> dict[str, Any]:
        params = winners.winning_trial(self.context, study := self.stored(name)).params
        return winners.fixed_space(study.plan, params) if as_space else unpacked_params(params)

    def curves(self, name: str, trial: int | None = None) -> str:
        return curves_csv(winners.curves(self.context, self.stored(name), trial))

    def retrain(self, study: str, /, name: str, **options: Any) -> StudyDocument:
        """Queues a study that trains the winner again, with the options of a `RetrainSpec`."""
        asked = validated(RetrainSpec, {"name": name, **options})
        draft = draft_retraining(self.context, self.stored(study), asked)
        return self.described(lifecycle.submit(self.context, draft, may_extend=False)[0])

    def events(self, name: str, after: int = 0) -> list[EventDocument]:
        """Returns the next batch of events past the id `after`, without waiting for more."""
        with self.context.database.reading() as connection:
            study = queries.study(connection, name)
            rows = queries.events_after(connection, study.id, after)
        redactor = Redactor(self.context, study)
        # A stored event may name no owner.
        redacted = partial(redactor.fields, local=study.owner == ADMIN_NAME)
        return [
            EventDocument(id=row.number, kind=row.kind, data=redacted(json.loads(row.body)))
            for row in rows
        ]

    def audit(
        self, limit: int = 100, cursor: str | None = None, *, name: str | None = None
    ) -> Page[AuditDocument]:
        with self.context.database.reading() as connection:
            page = audit.page(connection, limit, position(cursor), name)
        return page.followed_by(partial(self.audit, limit, name=name))

    def importances(self, name: str) -> dict[str, float]:
        from hpo.analysis.importances import importances

        with self.context.database.reading() as connection:
            study = queries.study(connection, name)
            trials = queries.overview(connection, study)
        return importances(trials, study.plan.space, study.plan.scoring)

    def report(self, name: str, *, back: str | None = None) -> str:
        from hpo.reporting.page import render_report

        return render_report(charted := self.charted(name), self.described(charted.study), back)

    def charted(self, name: str) -> Charted:
        with self.context.database.reading() as connection:
            study = queries.study(connection, name)
            trials = queries.overview(connection, study)
            tests = [each.outcome for each in queries.every_run(connection, study, "test")]
        redactor = Redactor(self.context, study)
        for trial in trials:
            shown = {
                key: getattr(trial, key) for key in ("reason", "detail", "warnings", "user_attrs")
            }
            vars(trial).update(redactor.fields(shown))
        test = next(filter(None, reversed(tests)), None)
        return Charted(study, trials, test, winners.finalists_curves(self.context, study))

    def compare(self, *names: str) -> Comparison:
        if not 2 <= len(distinct := dict.fromkeys(names)) <= MOST_COMPARED:
            raise InputError(
                f"The studies to compare are {shown(list(names))}. Name 2 to {MOST_COMPARED} "
                "different ones."
            )
        return compared([self.study(name) for name in distinct])

    def write_policy(self, name: str, target: IO[bytes]) -> None:
        export.write_policy(self.context, name, target)

    def write_test_rows(self, name: str, target: IO[bytes]) -> None:
        export.write_test_rows(self.context, name, target)

    def pause(self, name: str) -> StudyDocument:
        return self.described(lifecycle.pause(self.context, name))

    def resume(self, name: str, *, accept_changes: bool = False) -> StudyDocument:
        return self.described(lifecycle.resume(self.context, name, accept_changes))

    def cancel(self, name: str) -> StudyDocument:
        return self.described(lifecycle.cancel(self.context, name))

    def delete(self, name: str) -> None:
        lifecycle.delete(self.context, name)
