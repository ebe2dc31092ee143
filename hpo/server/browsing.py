"""Finds what the pages list, in a time that does not grow with all that is stored."""

import json
from typing import Literal, TypeAlias

from sqlalchemy import ColumnElement, func, or_, select

from hpo.reporting.sentences import datasets_of
from hpo.schemas.access import ADMIN_NAME
from hpo.schemas.documents import StudyDocument, TrialDocument
from hpo.schemas.page import Page
from hpo.schemas.run import UNFINISHED, Run
from hpo.schemas.sweeps import SweepRun
from hpo.service.context import Context
from hpo.service.redaction import Redactor
from hpo.service.studies import Studies, position
from hpo.storage import queries, schema, sweeps
from hpo.storage.study import Study
from hpo.sweeps.runs import SweepSummary, summaries
from trials.common.errors import printable

TrialOrder: TypeAlias = Literal["number", "state", "score", "epochs", "seconds", "reason"]
_LATEST_CHARTED, _BEST_CHARTED = 150, 50
_MOST_WORDS = 8


def find_studies(
    context: Context, words: str, state: str, limit: int, cursor: str | None = None
) -> Page[StudyDocument]:
    """Returns the studies that have each of the `words` in their name, owner or study file."""
    columns = schema.studies.c

    def has(word: str) -> ColumnElement[bool]:
        in_file = columns.written.icontains(word, autoescape=True)
        if not context.actor.is_admin:  # Or a search could spell out a secret, letter by letter.
            in_file &= columns.owner != ADMIN_NAME
        named = (each.icontains(word, autoescape=True) for each in (columns.name, columns.owner))
        return or_(*named, in_file)

    conditions = [has(word) for word in printable(words).split()[:_MOST_WORDS]]
    conditions += [columns.state == queries.storable(state)] if state else []
    return Studies(context).studies_where(conditions, limit, cursor)


def studies_on(context: Context, dataset: str, limit: int) -> list[StudyDocument]:
    """Returns the newest studies that name a dataset."""
    named = schema.studies.c.written.contains(json.dumps(dataset), autoescape=True)
    found = Studies(context).studies_where([named], limit, None).items
    return [study for study in found if dataset in datasets_of(study)]


def sorted_trials(
    context: Context, study: Study, show: str, order: TrialOrder, descending: bool, rows: slice
) -> tuple[list[TrialDocument], int]:
    """Returns these `rows` of the trials whose state or reason is `show`, and the count of all."""
    columns, show = schema.trials.c, queries.storable(show)
    query = select(columns.number).filter_by(study_id=study.id, role="search")
    states = UNFINISHED if show == "running" else (show,)
    query = query.where(columns.state.in_(states) | (columns.reason == show)) if show else query
    key = columns[order].desc() if descending else columns[order].asc()
    ordered = query.order_by(key if order == "number" else key.nulls_last(), columns.number)
    with context.database.reading() as connection:
        counting = select(func.count()).select_from(query.subquery())
        count = connection.scalar(counting) if show else study.progress.counts.total
        numbers = list(connection.scalars(ordered.slice(rows.start, rows.stop)))
        found = queries.runs_where(connection, study, "search", columns.number.in_(numbers))
    redactor, by_number = Redactor(context, study), {trial.number: trial for trial in found}
    shown = [redactor.document(TrialDocument.of(by_number[n])) for n in numbers if n in by_number]
    return shown, count or 0


def charted_trials(context: Context, study: Study) -> list[Run]:
    """Returns a study's latest and best trials, which are all of them unless it is large."""
    with context.database.reading() as connection:
        found = queries.history(connection, study, recent=_LATEST_CHARTED, elite=_BEST_CHARTED)
    return sorted(found, key=lambda each: each.number)


def run_of(context: Context, study: Study) -> SweepRun | None:
    with context.database.reading() as connection:
        found = sweeps.runs_where(connection, schema.sweeps.c.id == study.sweep_id)
    return found[0] if found else None


def latest_run(context: Context, name: str) -> int:
    with context.database.reading() as connection:
        return sweeps.run(connection, name).number


def has_schedule(context: Context, name: str) -> bool:
    with context.database.reading() as connection:
        return sweeps.find_schedule(connection, name) is not None


def sweep_summaries(
    context: Context, limit: int, cursor: str | None
) -> tuple[list[SweepSummary], str | None]:
    """Sums up each sweep's latest run, and gives the next cursor."""
    older = [] if (before := position(cursor)) is None else [schema.sweeps.c.id < before]
    with context.database.reading() as connection:
        runs = sweeps.runs_where(connection, sweeps.is_latest(), *older, limit=limit + 1)
        found = summaries(connection, runs[:limit])
    return found, str(runs[limit - 1].id) if len(runs) > limit else None
