"""Tells the operator's webhook of each run that has ended."""

import html
import json
import logging
from http import HTTPStatus
from typing import NamedTuple

from sqlalchemy import select, update

from hpo.domain.leaderboard import SweepDocument
from hpo.service.context import Context
from hpo.service.sweeps.runs import describe
from hpo.store import schema, sweeps
from hpo.store.database import Now

_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_LONGEST_WAIT = 3_600
_MOST_TRIES = 36
_NOT_NOW = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)


class _Failure(NamedTuple):
    why: str
    """It leaves out the URL, which often holds a secret."""
    may_pass: bool


def deliver_webhooks(context: Context) -> None:
    """Posts each ended run that is due to the webhook, at least once.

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
            document = describe(connection, sweeps.runs_where(connection, columns.id == run_id)[0])
        failure = _post(str(context.operator.webhook), run_id, _body(document))
        again = failure and failure.may_pass and tries + 1 < _MOST_TRIES
        if failure:
            then = "it will be tried again" if again else "giving up"
            _log.warning("The webhook for %s failed (%s); %s.", document.name, failure.why, then)
        with context.database.writing() as connection:
            wait = min(2**tries, _LONGEST_WAIT)
            connection.execute(own.values(notify_at=Now() + wait if again else None))


def _body(run: SweepDocument) -> str:
    """Adds a sentence to the leaderboard, since Slack refuses a message without `text`."""
    finished = [each.name for each in run.studies if each.state == "finished"]
    text = f"Run {run.run} of {run.name} has ended. Studies finished: {len(finished)} of "
    text += f"{len(run.studies)}." + "".join(f" The best is {name}." for name in finished[:1])
    return json.dumps({"text": html.escape(text, quote=False), **run.model_dump(mode="json")})


def _post(url: str, run_id: int, body: str) -> _Failure | None:
    import httpx  # It is slow to load, and few sweeps have a webhook.

    headers = {"Content-Type": "application/json", "Idempotency-Key": f"hpo-run-{run_id}"}
    try:
        with httpx.stream(
            "POST", url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS
        ) as answer:
            may_pass = answer.is_server_error or answer.status_code in _NOT_NOW
            return None if answer.is_success else _Failure(f"status {answer.status_code}", may_pass)
    except httpx.HTTPError as error:
        return _Failure(type(error).__name__, may_pass=True)
