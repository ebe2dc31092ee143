"""Records what the workers of each controller, and outside ones, are doing, for the API to show."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, delete, insert, select

from hpo.schemas.documents import WorkerDocument
from hpo.storage.database import Database, Now
from hpo.storage.leases import LEASE_SECONDS
from hpo.storage.schema import controllers

_WORKERS = TypeAdapter(list[WorkerDocument])
_FORGET = delete(controllers).filter_by(holder=bindparam("of_holder"))
_ANNOUNCE = insert(controllers).values(seen=Now())


class Announcer:
    """Stores a holder's list of workers when that has changed, or would soon count as stale."""

    def __init__(self) -> None:
        self._told: dict[str, tuple[list[WorkerDocument], float]] = {}

    def tell(
        self,
        writing: Callable[[], AbstractContextManager[Connection]],
        holder: str,
        workers: list[WorkerDocument],
        now: float,
    ) -> None:
        told, when = self._told.get(holder, (None, now))
        if workers == told and now < when + LEASE_SECONDS / 3:
            return
        stale = controllers.c.seen < Now() - 10 * LEASE_SECONDS
        with writing() as connection:
            if told is None:
                # It skips locked rows, since two holders must not wait for each other.
                gone = select(controllers.c.holder).where(stale).with_for_update(skip_locked=True)
                connection.execute(delete(controllers).where(controllers.c.holder.in_(gone)))
            connection.execute(_FORGET, {"of_holder": holder})
            if workers:
                listed = _WORKERS.dump_json(workers).decode()
                connection.execute(_ANNOUNCE, {"holder": holder, "workers": listed})
        self._told[holder] = (workers, now)


def prove_writable(database: Database) -> None:
    """Raises `UnavailableError` unless the database takes a write."""
    with database.writing() as connection:
        connection.execute(delete(controllers).filter_by(holder=""))


def live_workers(database: Database) -> list[WorkerDocument]:
    query = select(controllers.c.workers).where(controllers.c.seen > Now() - LEASE_SECONDS)
    with database.reading() as connection:
        listed = connection.scalars(query.order_by(controllers.c.holder))
        return [worker for each in listed for worker in _WORKERS.validate_json(each)]
