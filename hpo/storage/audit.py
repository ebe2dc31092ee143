"""Records who changed what, in the transaction that makes the change."""

from collections.abc import Sequence

from sqlalchemy import Connection, insert, select

from hpo.schemas.access import Actor, AuditDocument, Subject
from hpo.schemas.page import Page
from hpo.storage.database import Now
from hpo.storage.queries import storable
from hpo.storage.schema import audit, datasets, schedules, studies, sweeps
from hpo.storage.study import Study, iso_time

_RECORD = insert(audit).values(time=Now()).inline()  # It returns no row, so it can be batched.
_TABLES = {"study": studies, "sweep": sweeps, "schedule": schedules, "dataset": datasets}


def record(connection: Connection, actor: Actor, action: str, kind: Subject, name: str) -> None:
    row = {"who": actor.name, "action": action, "kind": kind, "name": name}
    connection.execute(_RECORD, row)


def was_deleted(connection: Connection, study: Study) -> bool:
    """Says whether someone has deleted a study of this name since this one was made."""
    query = select(audit.c.id).filter_by(action="delete", kind="study", name=study.name)
    return connection.scalar(query.where(audit.c.time >= study.created).limit(1)) is not None


def page(
    connection: Connection, limit: int, before: int | None, name: str | None
) -> Page[AuditDocument]:
    """Returns the changes newest first, perhaps only those to whatever has this `name`."""
    query = select(audit).order_by(audit.c.id.desc()).limit(limit + 1)
    query = query if before is None else query.where(audit.c.id < before)
    query = query if name is None else query.filter_by(name=storable(name))
    rows = connection.execute(query).all()
    items = [AuditDocument(**row._asdict() | {"time": iso_time(row.time)}) for row in rows[:limit]]
    return Page(items=items, next=str(rows[limit - 1].id) if len(rows) > limit else None)


def existing(connection: Connection, changes: Sequence[AuditDocument]) -> set[tuple[str, str]]:
    """Returns the kind and name of each changed thing that has not been deleted since."""
    names = {each.name for each in changes}
    return {
        (kind, name)
        for kind, table in _TABLES.items()
        for name in connection.scalars(select(table.c.name).where(table.c.name.in_(names)))
    }
