"""Tells the operator's webhook of each run that has ended."""

import logging

from sqlalchemy import select, update

from hpo.service.context import Context
from hpo.service.sweeps.runs import describe
from hpo.store import schema, sweeps
from hpo.store.database import Now

_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_LONGEST_WAIT = 3_600
_MOST_TRIES = 36


def deliver_webhooks(context: Context) -> None:
    """Posts each ended run that is due to the webhook, at least once.

    A failed delivery is tried again for about a day, with ever longer waits.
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
        failure = _post(str(context.operator.webhook), run_id, document.model_dump_json())
        again = failure and tries + 1 < _MOST_TRIES
        if failure:
            then = "it will be tried again" if again else "giving up"
            _log.warning("The webhook for %s failed (%s); %s.", document.name, failure, then)
        with context.database.writing() as connection:
            wait = min(2**tries, _LONGEST_WAIT)
            connection.execute(own.values(notify_at=Now() + wait if again else None))


def _post(url: str, run_id: int, body: str) -> str | None:
    """Posts `body`, and returns what went wrong, if anything.

    The text leaves out the URL, which often holds a secret.
    """
    import httpx  # It is slow to load, and few sweeps have a webhook.

    headers = {"Content-Type": "application/json", "Idempotency-Key": f"hpo-run-{run_id}"}
    try:
        with httpx.stream(
            "POST", url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS
        ) as answer:
            return None if answer.is_success else f"status {answer.status_code}"
    except httpx.HTTPError as error:
        return type(error).__name__
