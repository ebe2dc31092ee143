"""Writes Optuna's own rows inside our transactions.

Optuna's storage commits each statement by itself, so a lease could not guard its writes. Its table
models are private, which is why its version is pinned; a test checks that the stock
`optuna.load_study` reads these rows.
"""

import json
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from optuna.distributions import distribution_to_json
from optuna.storages._rdb.models import BaseModel
from sqlalchemy import Connection, delete, insert, select, update

from hpo.domain.documents import finite_metrics
from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.specs.distributions import distribution, labelled_choices
from trials.contract import Epoch

_TABLES = BaseModel.metadata.tables
_studies, _trials = _TABLES["studies"], _TABLES["trials"]
_STATES = {"complete": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _insert(connection: Connection, table: str, **values: Any) -> int:
    key = connection.execute(insert(_TABLES[table]), values).inserted_primary_key
    assert key is not None
    return int(key[0])


def has_study(connection: Connection, name: str) -> bool:
    return connection.scalar(select(_studies.c.study_id).filter_by(study_name=name)) is not None


def add_study(connection: Connection, study: Study) -> int:
    study_id = _insert(connection, "studies", study_name=study.name)
    objectives = study.plan.goal.objectives
    for at, way in enumerate(objectives.values()):
        _insert(
            connection, "study_directions", study_id=study_id, direction=way.upper(), objective=at
        )
    if study.plan.spec.objectives:
        names = {"key": "study:metric_names", "value_json": json.dumps(list(objectives))}
        _insert(connection, "study_system_attributes", study_id=study_id, **names)
    return study_id


def delete_study(connection: Connection, study_id: int) -> None:
    own_trials = select(_trials.c.trial_id).filter_by(study_id=study_id)
    for table in reversed(BaseModel.metadata.sorted_tables):
        if "study_id" in table.c:
            connection.execute(delete(table).where(table.c.study_id == study_id))
        elif "trial_id" in table.c:
            connection.execute(delete(table).where(table.c.trial_id.in_(own_trials)))


def add_trial(connection: Connection, study: Study, trial: Trial) -> int:
    trial_id = _insert(
        connection,
        "trials",
        study_id=study.optuna_id,
        number=trial.number,
        state="RUNNING",
        datetime_start=_now(),
    )
    _add_params(connection, study, trial_id, trial)
    return trial_id


def replace_params(connection: Connection, study: Study, trial: Trial) -> None:
    assert trial.optuna_id is not None
    connection.execute(delete(_TABLES["trial_params"]).filter_by(trial_id=trial.optuna_id))
    _add_params(connection, study, trial.optuna_id, trial)


def _add_params(connection: Connection, study: Study, trial_id: int, trial: Trial) -> None:
    rows = []
    for name, value in trial.params.items():
        dimension = study.plan.space.by_name[name]
        described = distribution(dimension)
        labelled = labelled_choices(dimension.choices) if dimension.choices else described
        rows.append(
            {
                "trial_id": trial_id,
                "param_name": name,
                "param_value": described.to_internal_repr(value),
                "distribution_json": distribution_to_json(labelled),
            }
        )
    if rows:
        connection.execute(insert(_TABLES["trial_params"]), rows)


def set_epoch(connection: Connection, trial: Trial, epoch: Epoch) -> None:
    table, score = _TABLES["trial_intermediate_values"], epoch.score
    kind = {math.inf: "INF_POS", -math.inf: "INF_NEG"}.get(score, "NAN")
    connection.execute(delete(table).filter_by(trial_id=trial.optuna_id, step=epoch.epoch))
    _insert(
        connection,
        table.name,
        trial_id=trial.optuna_id,
        step=epoch.epoch,
        intermediate_value=score if math.isfinite(score) else None,
        intermediate_value_type="FINITE" if math.isfinite(score) else kind,
    )


def end_trial(connection: Connection, study: Study, trial: Trial) -> None:
    key, goal = {"trial_id": trial.optuna_id}, study.plan.goal
    ended = {"state": _STATES[trial.state], "datetime_complete": _now()}
    connection.execute(update(_trials).filter_by(**key).values(ended))
    # A dashboard that was opened on the database directly may have written these already.
    values, figures = _TABLES["trial_values"], finite_metrics(trial.figures(goal))
    connection.execute(delete(values).filter_by(**key))
    if trial.score is not None and figures.keys() >= goal.objectives.keys():
        for at, name in enumerate(goal.objectives):
            row = {"objective": at, "value": figures[name], "value_type": "FINITE"}
            _insert(connection, values.name, **key, **row)
    why = {"reason": trial.reason, "detail": trial.detail} if trial.reason else {}
    notes = {**finite_metrics(trial.metrics), **trial.user_attrs, **why}
    _set_attributes(connection, "trial_user_attributes", trial, notes)
    if excesses := list(goal.excesses(trial.figures(goal)).values()):
        _set_attributes(connection, "trial_system_attributes", trial, {"constraints": excesses})


def _set_attributes(
    connection: Connection, name: str, trial: Trial, notes: Mapping[str, Any]
) -> None:
    table, key = _TABLES[name], {"trial_id": trial.optuna_id}
    if rows := [{**key, "key": k, "value_json": json.dumps(v)} for k, v in notes.items()]:
        connection.execute(delete(table).filter_by(**key).where(table.c.key.in_(notes)))
        connection.execute(insert(table), rows)
