"""Reads studies, trials and events, in or out of a transaction."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, case, func, select

from hpo.schemas.errors import NotFoundError
from hpo.schemas.run import UNFINISHED, Role, Run
from hpo.storage import rows
from hpo.storage.database import Now
from hpo.storage.schema import epochs, events, studies, trials
from hpo.storage.study import Study
from trials.common.errors import shown, suggestion

RECENT, ELITE = 300, 100
"""The default sampler and pruner read so many of the latest trials, and of the best."""
_BATCH = 500
_CHARTED = 2_000
_LARGEST_INTEGER = 2**31 - 1
_UNATTENDED = (studies.c.lease_expires < Now()).label("unattended")
_UNFINISHED = trials.c.state.in_(UNFINISHED)
_OWN_EPOCHS = select(func.aggregate_strings(epochs.c.body, ",")).where(
    *(epochs.c[name] == trials.c[name] for name in ("study_id", "role", "number"))
)
# One statement reads both, since a trial's epochs move into its body as it ends.
_BODIES = select(trials.c.body, case((_UNFINISHED, _OWN_EPOCHS.scalar_subquery()))).select_from(
    trials
)


def storable(name: str) -> str:
    """Returns the name or, if the database could not take it, an empty one that matches nothing."""
    return name if name.isprintable() else ""


def study_row(connection: Connection, name: str, *, lock: bool = False) -> Row[Any]:
    query = select(studies, _UNATTENDED).where(studies.c.name == storable(name))
    row = connection.execute(query.with_for_update() if lock else query).first()
    if row is None:
        recent = select(studies.c.name).order_by(studies.c.id.desc()).limit(_BATCH)
        advice = suggestion(name[:200], connection.scalars(recent))
        advice = advice if advice.startswith("Did") else "`hpo studies` lists them."
        raise NotFoundError(f"There is no study named {shown(name)}. {advice}")
    return row


def study(connection: Connection, name: str) -> Study:
    return rows.read_study(study_row(connection, name))


def studies_where(
    connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Study]:
    """Returns the studies that meet the conditions, newest first."""
    query = (
        select(studies, _UNATTENDED).where(*conditions).order_by(studies.c.id.desc()).limit(limit)
    )
    return [rows.read_study(row) for row in connection.execute(query)]


def runs_where(
    connection: Connection,
    study: Study,
    role: Role,
    *conditions: ColumnElement[bool],
    limit: int | None = None,
    order: ColumnElement[Any] = trials.c.number,
) -> list[Run]:
    query = _BODIES.filter_by(study_id=study.id, role=role).where(*conditions)
    query = query.order_by(order, trials.c.number).limit(limit)
    return rows.read_runs(connection.execute(query).all())


def run(connection: Connection, study: Study, role: Role, number: int) -> Run:
    known = trials.c.number == (number if 0 <= number <= _LARGEST_INTEGER else -1)
    if found := runs_where(connection, study, role, known):
        return found[0]
    total = study.progress.counts.total
    advice = f"Its trials run from 0 to {total - 1}." if total else "It has none yet."
    raise NotFoundError(f"The study {study.name!r} has no trial {number}. {advice}")


def every_run(connection: Connection, study: Study, role: Role = "search") -> Iterator[Run]:
    after = -1
    while batch := runs_where(connection, study, role, trials.c.number > after, limit=_BATCH):
        yield from batch
        after = batch[-1].number


def unfinished_runs(connection: Connection, study: Study, role: Role) -> list[Run]:
    return runs_where(connection, study, role, _UNFINISHED)


def history(
    connection: Connection, study: Study, recent: int = RECENT, elite: int = ELITE
) -> list[Run]:
    first = study.progress.counts.total - recent
    found = runs_where(connection, study, "search", trials.c.number >= first)
    if first > 0:
        complete = trials.c.state == "complete"
        best = trials.c.merit.desc()
        found += runs_where(connection, study, "search", complete, limit=elite, order=best)
        found += unfinished_runs(connection, study, "search")
    return list({each.number: each for each in found}.values())


def overview(connection: Connection, study: Study) -> list[Run]:
    """Returns the trials to chart: all of them or, in a very large study, the latest and best."""
    found = history(connection, study, recent=_CHARTED, elite=_CHARTED // 10)
    return sorted(found, key=lambda each: each.number)


def events_after(connection: Connection, study_id: int, after: int) -> list[Row[Any]]:
    query = select(events).filter_by(study_id=study_id).where(events.c.number > after)
    return list(connection.execute(query.order_by(events.c.number).limit(_BATCH)))


def studies_by_state(connection: Connection) -> dict[str, int]:
    query = select(studies.c.state, func.count()).group_by(studies.c.state)
    return dict(connection.execute(query).all())


def trials_by_state(connection: Connection) -> dict[str, int]:
    query = select(trials.c.state, func.count()).filter_by(role="search").group_by(trials.c.state)
    counts = dict(connection.execute(query).all())
    if paused := counts.pop("paused", 0):
        counts["running"] = counts.get("running", 0) + paused
    return counts
