"""Records what each controller's workers are doing, for the API to show."""

from pydantic import TypeAdapter
from sqlalchemy import delete, insert, select

from hpo.schemas.documents import WorkerDocument
from hpo.storage.database import Database, Now
from hpo.storage.leases import LEASE_SECONDS
from hpo.storage.schema import controllers

_WORKERS = TypeAdapter(list[WorkerDocument])


def announce(database: Database, holder: str, workers: list[WorkerDocument]) -> None:
    gone = controllers.c.seen < Now() - 10 * LEASE_SECONDS
    with database.writing() as connection:
        connection.execute(delete(controllers).where((controllers.c.holder == holder) | gone))
        if workers:
            listed = _WORKERS.dump_json(workers).decode()
            connection.execute(
                insert(controllers).values(holder=holder, workers=listed, seen=Now())
            )


def prove_writable(database: Database) -> None:
    """Raises `UnavailableError` unless the database takes a write."""
    with database.writing() as connection:
        connection.execute(delete(controllers).filter_by(holder=""))


def live_workers(database: Database) -> list[WorkerDocument]:
    query = select(controllers.c.workers).where(controllers.c.seen > Now() - LEASE_SECONDS)
    with database.reading() as connection:
        listed = connection.scalars(query.order_by(controllers.c.holder))
        return [worker for each in listed for worker in _WORKERS.validate_json(each)]
