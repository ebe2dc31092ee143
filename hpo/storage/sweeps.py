"""Reads and writes schedules and the runs of sweeps."""

import uuid
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update

from hpo.schemas.errors import NotFoundError
from hpo.schemas.sweeps import RunBody, Schedule, ScheduleBody, SweepRun
from hpo.storage import queries
from hpo.storage.schema import schedules, studies, sweeps
from hpo.storage.study import Study
from trials.common.errors import shown

UNFINISHED = ("queued", "running", "paused")


class StaleScheduleError(Exception):
    """Someone else has fired, changed or removed the schedule since it was read."""


def _run(row: Row[Any]) -> SweepRun:
    body = RunBody.model_validate_json(row.body)
    return SweepRun(row.id, row.name, row.run, body, row.created, row.ended, row.owner)


def runs_where(
    connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[SweepRun]:
    """Returns the runs that meet the conditions, newest first."""
    query = select(sweeps).where(*conditions).order_by(sweeps.c.id.desc()).limit(limit)
    return [_run(row) for row in connection.execute(query)]


def runs_of(connection: Connection, name: str, limit: int | None = None) -> list[SweepRun]:
    return runs_where(connection, sweeps.c.name == queries.storable(name), limit=limit)


def find_run(connection: Connection, name: str, number: int | None = None) -> SweepRun | None:
    """Returns the sweep's run `number`, by default its latest, or None if there is no such run."""
    which = [] if number is None else [sweeps.c.run == (number if 0 < number < 2**31 else 0)]
    found = runs_where(connection, sweeps.c.name == queries.storable(name), *which, limit=1)
    return found[0] if found else None


def run(connection: Connection, name: str, number: int | None = None) -> SweepRun:
    if found := find_run(connection, name, number):
        return found
    what = "sweep" if number is None else f"run {number} of a sweep"
    raise NotFoundError(f"There is no {what} named {shown(name)}. `hpo sweep list` lists them.")


def is_latest() -> ColumnElement[bool]:
    return sweeps.c.id.in_(select(func.max(sweeps.c.id)).group_by(sweeps.c.name))


def studies_of(connection: Connection, run: SweepRun) -> list[Study]:
    return queries.studies_where(connection, studies.c.sweep_id == run.id)


def has_unfinished() -> ColumnElement[bool]:
    own = select(studies.c.id).where(studies.c.sweep_id == sweeps.c.id)
    return own.where(studies.c.state.in_(UNFINISHED)).exists()


def is_going(connection: Connection, run: SweepRun) -> bool:
    return bool(
        connection.scalar(select(has_unfinished()).select_from(sweeps).where(sweeps.c.id == run.id))
    )


def add_run(
    connection: Connection, name: str, number: int, body: RunBody, owner: str, now: float
) -> int:
    row = {"name": name, "run": number, "body": body.model_dump_json(), "notify_tries": 0}
    statement = insert(sweeps).values(**row, owner=owner, created=now).returning(sweeps.c.id)
    return int(connection.execute(statement).scalar_one())


def _schedule(row: Row[Any]) -> Schedule:
    return Schedule(
        row.name,
        ScheduleBody.model_validate_json(row.body),
        row.next_firing,
        row.version,
        row.owner,
    )


def schedules_where(
    connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Schedule]:
    query = select(schedules).where(*conditions).order_by(schedules.c.name).limit(limit)
    return [_schedule(row) for row in connection.execute(query)]


def find_schedule(connection: Connection, name: str, *, lock: bool = False) -> Schedule | None:
    query = select(schedules).filter_by(name=queries.storable(name))
    row = connection.execute(query.with_for_update() if lock else query).first()
    return _schedule(row) if row else None


def schedule(connection: Connection, name: str) -> Schedule:
    if found := find_schedule(connection, name):
        return found
    raise NotFoundError(
        f"There is no schedule named {shown(name)}. `hpo schedule list` lists them."
    )


def save_schedule(connection: Connection, changed: Schedule) -> None:
    row = {
        "version": uuid.uuid4().hex,
        "next_firing": changed.next_firing,
        "body": changed.body.model_dump_json(),
        "owner": changed.owner,
    }
    if not changed.version:
        connection.execute(insert(schedules), {"name": changed.name, **row})
        return
    as_read = update(schedules).filter_by(name=changed.name, version=changed.version)
    if not connection.execute(as_read, row).rowcount:
        raise StaleScheduleError


def delete_schedule(connection: Connection, stored: Schedule) -> None:
    connection.execute(delete(schedules).filter_by(name=stored.name, owner=stored.owner))
