"""What follows the end of a run: old files go, and the operator's webhook is told."""

import logging
from contextlib import suppress

import httpx
from sqlalchemy import select, update

from hpo.domain.errors import NotFoundError
from hpo.domain.sweep import Run
from hpo.service import lifecycle
from hpo.service.context import Context
from hpo.service.sweeps import drafting
from hpo.service.sweeps.runs import describe
from hpo.store import schema, studies, sweeps
from hpo.store.database import Now

_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_LONGEST_WAIT = 3_600
_MOST_TRIES = 36


def close_runs(context: Context) -> None:
    columns = schema.sweeps.c
    with context.database.reading() as connection:
        ended = sweeps.runs_where(connection, columns.ended.is_(None), ~sweeps.has_unfinished())
    for run in ended:
        _remove_old_files(context, run)
        closing = update(schema.sweeps).where(columns.id == run.id, columns.ended.is_(None))
        notify_at = Now() if context.operator.webhook else None
        with context.database.writing() as connection:
            connection.execute(closing.values(ended=Now(), notify_at=notify_at, notify_tries=0))


def _remove_old_files(context: Context, latest: Run) -> None:
    """Results stay in the database, and so does each cell's newest policy, however old."""
    served: set[str] = set()
    old = []
    with context.database.reading() as connection:
        runs = sweeps.runs_of(connection, latest.name)
        for run, key, study in drafting.cell_studies(connection, runs):
            if study.state == "finished" and key not in served:
                served.add(key)
            elif run.number <= latest.number - latest.body.keep and not study.tally.files_removed:
                old.append(study.name)
    for name in old:
        with suppress(NotFoundError), studies.changing(context.database, name) as change:
            if change.study.state not in sweeps.UNFINISHED:
                change.study.tally.files_removed = True
                lifecycle.remove_files(context, change.study)


def deliver_webhooks(context: Context) -> None:
    """At least once each, with ever longer waits for about a day."""
    if context.operator.webhook is None:
        return
    columns = schema.sweeps.c
    with context.database.reading() as connection:
        due = connection.execute(
            select(columns.id, columns.notify_tries).where(columns.notify_at <= Now())
        ).all()
    for run_id, tries in due:
        own = update(schema.sweeps).filter_by(id=run_id)
        # Claimed past the request's end, so that no other service sends it meanwhile.
        claim = own.filter_by(notify_tries=tries).where(columns.notify_at <= Now())
        with context.database.writing() as connection:
            taken = claim.values(notify_tries=tries + 1, notify_at=Now() + 4 * _TIMEOUT_SECONDS)
            if not connection.execute(taken).rowcount:
                continue
            document = describe(connection, sweeps.runs_where(connection, columns.id == run_id)[0])
        failure = _post(str(context.operator.webhook), run_id, document.model_dump_json())
        again = failure and tries + 1 < _MOST_TRIES
        if failure:
            then = "it will be tried again" if again else "giving up"
            _log.warning("The webhook for %s failed (%s); %s.", document.name, failure, then)
        with context.database.writing() as connection:
            wait = min(2**tries, _LONGEST_WAIT)
            connection.execute(own.values(notify_at=Now() + wait if again else None))


def _post(url: str, run_id: int, body: str) -> str | None:
    """Returns what went wrong, without the URL, which often holds a secret."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": f"hpo-run-{run_id}"}
    try:
        with httpx.stream(
            "POST", url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS
        ) as answer:
            return None if answer.is_success else f"status {answer.status_code}"
    except httpx.HTTPError as error:
        return type(error).__name__
