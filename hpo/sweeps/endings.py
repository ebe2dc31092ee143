"""Closes the runs of sweeps that have ended: removes old files, and tells the webhook."""

import html
import json
import logging
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from sqlalchemy import Connection, select, update

from hpo.reporting.sentences import orders_sentence
from hpo.schemas.errors import NotFoundError
from hpo.schemas.sweeps import SweepRun
from hpo.service import lifecycle
from hpo.service.context import Context
from hpo.storage import schema, sweeps
from hpo.storage.change import changing
from hpo.storage.database import Now, seconds_now
from hpo.sweeps import drafting
from hpo.sweeps.champions import champions
from hpo.sweeps.firing import refresh_orders
from hpo.sweeps.runs import describe


def close_runs(context: Context) -> None:
    columns = schema.sweeps.c
    with context.database.reading() as connection:
        ended = sweeps.runs_where(connection, columns.ended.is_(None), ~sweeps.has_unfinished())
    for run in ended:
        refresh_orders(context, run.name)
        _remove_old_files(context, run)
        closing = update(schema.sweeps).where(columns.id == run.id, columns.ended.is_(None))
        notify_at = Now() if context.operator.webhook else None
        with context.database.writing() as connection:
            connection.execute(closing.values(ended=Now(), notify_at=notify_at, notify_tries=0))


def _remove_old_files(context: Context, latest: SweepRun) -> None:
    """Removes the files of the runs that are older than the sweep's `keep` allows.

    Results stay in the database, and each cell keeps its newest policy and its champion.
    """
    served: set[str] = set()
    old = []
    with context.database.reading() as connection:
        runs = sweeps.runs_of(connection, latest.name)
        reigning = champions(connection, latest.name, seconds_now(connection))
        for run, key, study in drafting.cell_studies(connection, runs):
            if study.state == "finished" and key not in served:
                served.add(key)
            elif key in reigning and reigning[key].study == study.name:
                continue
            elif (
                run.number <= latest.number - latest.body.keep and not study.progress.files_removed
            ):
                old.append(study.name)
    for name in old:
        with suppress(NotFoundError), changing(context.database, name) as change:
            if change.study.state not in sweeps.UNFINISHED:
                change.study.progress.files_removed = True
                lifecycle.remove_files(context, change.study)


_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_LONGEST_WAIT = 3_600
_MOST_TRIES = 36
_NOT_NOW = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)


class _Failure(NamedTuple):
    why: str
    """The cause, without the URL, which often holds a secret."""
    may_pass: bool


def deliver_webhooks(context: Context) -> None:
    """Posts each run that is due to the webhook, at least once.

    A failure that may pass is tried again for about a day, with ever longer waits.
    """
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
            run = sweeps.runs_where(connection, columns.id == run_id)[0]
            key, body = _message(connection, run)
        failure = _post(str(context.operator.webhook), key, body)
        again = failure and failure.may_pass and tries + 1 < _MOST_TRIES
        if failure:
            then = "it will be tried again" if again else "giving up"
            _log.warning("The webhook for %s failed (%s); %s.", run.name, failure.why, then)
        with context.database.writing() as connection:
            wait = min(2**tries, _LONGEST_WAIT)
            unchanged = own.filter_by(notify_tries=tries + 1)  # New orders may have come meanwhile.
            connection.execute(unchanged.values(notify_at=Now() + wait if again else None))


def _message(connection: Connection, run: SweepRun) -> tuple[str, str]:
    """Returns the idempotency key and the JSON. It has a `text`, without which Slack refuses it."""
    board, key = describe(connection, run), f"hpo-run-{run.id}"
    scheduled = sweeps.find_schedule(connection, run.name)
    orders = list(scheduled.body.orders.values()) if scheduled else []
    published = scheduled.body.published if scheduled else 0
    if ended := published <= (run.ended or 0):
        finished = [each.name for each in board.studies if each.state == "finished"]
        text = f"Run {run.number} of {run.name} has ended. Studies finished: {len(finished)} of "
        said = [
            f"{text}{len(board.studies)}." + "".join(f" The best is {n}." for n in finished[:1])
        ]
    else:
        key += f"-orders-{published:.3f}"
        said = [f"{run.name} has new orders." if orders else f"{run.name} has no champion now."]
    said += map(orders_sentence, orders)
    return key, json.dumps(
        {
            "text": html.escape("\n".join(said), quote=False),
            "event": "run" if ended else "orders",
            **board.model_dump(mode="json"),
            "orders": [each.model_dump(mode="json") for each in orders],
        }
    )


def _post(url: str, key: str, body: str) -> _Failure | None:
    import httpx  # It is slow to load, and few sweeps have a webhook.

    headers = {"Content-Type": "application/json", "Idempotency-Key": key}
    try:
        with httpx.stream(
            "POST", url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS
        ) as answer:
            may_pass = answer.is_server_error or answer.status_code in _NOT_NOW
            return None if answer.is_success else _Failure(f"status {answer.status_code}", may_pass)
    except httpx.HTTPError as error:
        return _Failure(type(error).__name__, may_pass=True)
