"""Creates, changes and deletes the rows of studies."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, delete, insert

from hpo.schemas.errors import ConflictError
from hpo.storage import optuna_rows, queries, rows, schema
from hpo.storage.change import Change, Writes
from hpo.storage.database import Database, Now
from hpo.storage.study import Study


def add_study(connection: Connection, study: Study) -> None:
    """Inserts a study, and fills in its ids and its time of creation.

    A name that is taken raises `ConflictError` or, if another transaction wins a race for it,
    `IntegrityError`.
    """
    if optuna_rows.has_study(connection, study.name):
        raise ConflictError(
            f"The database already holds an Optuna study named {study.name!r}. Use another name."
        )
    study.optuna_id = optuna_rows.add_study(connection, study)
    columns = rows.study_identity(study) | rows.study_definition(study) | rows.study_progress(study)
    statement = insert(schema.studies).values(**columns, events=0, created=Now())
    returned = statement.returning(schema.studies.c.id, schema.studies.c.created)
    study.id, study.created = connection.execute(returned).one()
    Change(connection, Writes(study), state="", events=0).commit()


@contextmanager
def changing(database: Database, name: str) -> Iterator[Change]:
    """Locks a study, reads it afresh and yields a change to it.

    It serves users' requests, which need no lease.
    """
    with database.writing() as connection:
        row = queries.study_row(connection, name, lock=True)
        change = Change(connection, Writes(rows.read_study(row)), row.state, row.events)
        yield change
        change.commit()


def delete_study(connection: Connection, study: Study) -> None:
    """Deletes a study whose row is locked."""
    connection.execute(delete(schema.studies).filter_by(id=study.id))
    # SQLite gives the id of a study that Optuna's own tools deleted to the next one.
    if not queries.studies_where(connection, schema.studies.c.optuna_id == study.optuna_id):
        optuna_rows.delete_study(connection, study.optuna_id)
