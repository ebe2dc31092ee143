"""Reads studies, runs and events, and converts them to and from the rows of our tables."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from sqlalchemy import ColumnElement, Connection, Row, bindparam, case, func, select

from hpo.config.plan import Plan
from hpo.schemas.documents import Result
from hpo.schemas.errors import NotFoundError
from hpo.schemas.run import UNFINISHED, Role, Run
from hpo.storage.database import Now
from hpo.storage.schema import epochs, events, studies, trials
from hpo.storage.study import Progress, Study
from trials.common.contract import Epoch
from trials.common.errors import InputError, shown, suggestion
from trials.common.plugins import PLUGINS

RECENT, ELITE = 300, 100
"""The default sampler and pruner read so many of the latest trials, and of the best."""
_BATCH = 500
_CHARTED = 2_000
_LARGEST_INTEGER = 2**31 - 1

_RUN = TypeAdapter(list[Run], config=ConfigDict(ser_json_inf_nan="constants"))
_EPOCHS = TypeAdapter(list[Epoch])
_IDENTITY = ("name", "uid", "sweep_id", "optuna_id", "owner")
_PROGRESS = ("state", "stage", "error", "message", "seconds", "extensions")


@lru_cache(maxsize=256)
def _plan(text: str) -> Plan:
    try:
        return Plan.model_validate_json(text)
    except (ValidationError, KeyError):
        spec = json.loads(text)["spec"]
        raise InputError(
            f"The study {spec['name']!r}, with task.kind {spec['task']['kind']!r} and agent "
            f"{spec['agent']!r}, cannot be read here. Use the release and {PLUGINS} that made it."
        ) from None


def read_study(row: Row[Any]) -> Study:
    return Study(
        **{
            name: getattr(row, name) for name in (*_IDENTITY, *_PROGRESS, "id", "created", "events")
        },
        unattended=bool(getattr(row, "unattended", False)),
        written=json.loads(row.written),
        plan=_plan(row.plan),
        progress=Progress.model_validate_json(row.progress),
        result=Result.model_validate_json(row.result) if row.result else None,
    )


def study_progress(study: Study) -> dict[str, Any]:
    """Returns the columns that change as a study runs."""
    return {
        **{name: getattr(study, name) for name in _PROGRESS},
        "progress": study.progress.model_dump_json(),
        "result": study.result.model_dump_json() if study.result else None,
    }


def study_identity(study: Study) -> dict[str, Any]:
    return {name: getattr(study, name) for name in _IDENTITY}


def study_definition(study: Study) -> dict[str, Any]:
    return {
        "ask_and_tell": study.plan.driven_by != "controller",
        "priority": study.plan.spec.priority,
        "written": json.dumps(study.written),
        "plan": study.plan.model_dump_json(),
    }


def read_runs(rows: Sequence[Row[Any, Any]]) -> list[Run]:
    """Takes each trial's body and, if it is running, its epochs' bodies joined by commas."""
    found = _RUN.validate_json(f"[{','.join(body for body, _ in rows)}]")
    for run, (_, joined) in zip(found, rows, strict=True):
        if joined:
            run.epochs = sorted(_EPOCHS.validate_json(f"[{joined}]"), key=attrgetter("epoch"))
    return found


def run_columns(study: Study, run: Run) -> dict[str, Any]:
    scored = run.state == "complete" and run.score is not None
    apart = {0: {"epochs"}} if not run.ended else None
    return {
        "state": run.state,
        "merit": study.plan.sign * (run.score or 0) if scored else None,
        "score": run.score,
        "seconds": run.total_seconds,
        "epochs": len(run.epochs),
        "reason": run.reason,
        "body": _RUN.dump_json([run], exclude=apart).decode()[1:-1],
    }


_UNATTENDED = (studies.c.lease_expires < Now()).label("unattended")
_ROW = select(studies, _UNATTENDED, Now().label("now")).filter_by(name=bindparam("of_name"))
_LOCKED_ROW = _ROW.with_for_update()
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
    row = connection.execute(_LOCKED_ROW if lock else _ROW, {"of_name": storable(name)}).first()
    if row is None:
        recent = select(studies.c.name).order_by(studies.c.id.desc()).limit(_BATCH)
        advice = suggestion(name[:200], connection.scalars(recent))
        advice = advice if advice.startswith("Did") else "`hpo studies` lists them."
        raise NotFoundError(f"There is no study named {shown(name)}. {advice}")
    return row


def study(connection: Connection, name: str) -> Study:
    return read_study(study_row(connection, name))


def studies_where(
    connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Study]:
    """Returns the studies that meet the conditions, newest first."""
    query = (
        select(studies, _UNATTENDED).where(*conditions).order_by(studies.c.id.desc()).limit(limit)
    )
    return [read_study(row) for row in connection.execute(query)]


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
    return read_runs(connection.execute(query).all())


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


def count_runs(connection: Connection, study: Study, role: Role) -> int:
    query = select(func.count()).select_from(trials).filter_by(study_id=study.id, role=role)
    return connection.scalar(query) or 0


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
