"""Finds what the pages list, in a time that does not grow with all that is stored."""

import json
from typing import Literal, TypeAlias

from sqlalchemy import ColumnElement, func, or_, select

from hpo.schemas.access import ADMIN_NAME
from hpo.schemas.documents import StudyDocument, TrialDocument
from hpo.schemas.page import Page
from hpo.schemas.run import UNFINISHED, Run
from hpo.schemas.sweeps import SweepRun
from hpo.service import datasets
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
    """Returns the newest studies on a dataset, and none that had other bars under its name."""
    named = schema.studies.c.written.contains(json.dumps(dataset), autoescape=True)
    with context.database.reading() as connection:
        found = queries.studies_where(connection, named, limit=limit)
    own = [each for each in found if dataset in datasets.still_held(context, each)]
    return list(map(Studies(context).described, own))


def sorted_trials(
    context: Context, study: Study, show: str, order: TrialOrder, descending: bool, rows: slice
) -> tuple[list[TrialDocument], int]:
    """Returns these `rows` of the trials whose state or reason is `show`, and the count of all."""
    columns, show = schema.trials.c, queries.storable(show)
    query = select(columns.number).filter_by(study_id=study.id, role="search")
    query = query.where(_shown_as(show, study)) if show else query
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


def _shown_as(word: str, study: Study) -> ColumnElement[bool]:
    """Matches the trials whose state or reason the page gives as this word."""
    columns = schema.trials.c
    if word == "pruned":
        return (columns.state == word) & (columns.reason != "cancelled")
    if study.state == "paused" and word in UNFINISHED:
        return columns.state.in_(UNFINISHED if word == "paused" else ())
    return (columns.state == word) | (columns.reason == word)


def charted_trials(context: Context, study: Study) -> list[Run]:
    """Returns a study's latest and best trials, which are all of them unless it is large."""
    with context.database.reading() as connection:
        found = queries.history(connection, study, recent=_LATEST_CHARTED, elite=_BEST_CHARTED)
    return sorted(found, key=lambda each: each.number)


def run_of(context: Context, study: Study) -> SweepRun | None:
    with context.database.reading() as connection:
        found = sweeps.runs_where(connection, schema.sweeps.c.id == study.sweep_id)
    return found[0] if found else None


def run_numbers(context: Context, name: str) -> tuple[int, int]:
    """Returns the numbers of a sweep's first and latest runs."""
    number = schema.sweeps.c.run
    query = select(func.min(number), func.max(number)).filter_by(name=name)
    with context.database.reading() as connection:
        first, latest = connection.execute(query).one()
    return first or 0, latest or 0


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
