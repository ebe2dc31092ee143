"""Writes Optuna's own rows inside our transactions.

Optuna's storage commits each statement by itself, so a lease could not guard its writes. Its table
models are private, so `checked_schema` checks them as they load. A test checks that the stock
`optuna.load_study` reads these rows.
"""

import json
import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, distribution_to_json
from sqlalchemy import Connection, Insert, MetaData, bindparam, delete, insert, select, update

from hpo.schemas.documents import finite_metrics
from hpo.schemas.run import Run
from hpo.storage.database import upserting
from hpo.storage.study import Study
from trials.common.choices import as_text, unpacked
from trials.common.errors import InputError
from trials.common.optuna_types import distribution
from trials.common.space import Space

_COLUMNS = {
    "studies": "study_id study_name",
    "study_directions": "study_direction_id study_id direction objective",
    "study_system_attributes": "study_system_attribute_id study_id key value_json",
    "trials": "trial_id study_id number state datetime_start datetime_complete",
    "trial_params": "param_id trial_id param_name param_value distribution_json",
    "trial_values": "trial_value_id trial_id objective value value_type",
    "trial_intermediate_values": (
        "trial_intermediate_value_id trial_id step intermediate_value intermediate_value_type"
    ),
    "trial_system_attributes": "trial_system_attribute_id trial_id key value_json",
    "trial_user_attributes": "trial_user_attribute_id trial_id key value_json",
}


def checked_schema() -> MetaData:
    try:
        from optuna.storages._rdb.models import BaseModel

        found: MetaData = BaseModel.metadata
    except ImportError:
        found = MetaData()
    for name, columns in _COLUMNS.items():
        own = {each.name for each in found.tables[name].c} if name in found.tables else set()
        if differing := sorted(own ^ set(columns.split())):
            raise InputError(
                f"Optuna {optuna.__version__} stores studies in a way that this release does not "
                f"know: its table {name} differs in {', '.join(differing)}. Run "
                "`pip install 'optuna==5.1.*'`, or get a later release of rainbow-hpo."
            )
    return found


_SCHEMA = checked_schema()
_TABLES = _SCHEMA.tables
_studies, _trials = _TABLES["studies"], _TABLES["trials"]
_STATES = {"complete": "COMPLETE", "pruned": "PRUNED", "failed": "FAIL"}
_END = update(_trials).filter_by(trial_id=bindparam("of_id"))
_DROP_PARAMS, _DROP_VALUES, _DROP_SCORES = (
    delete(_TABLES[name]).filter_by(trial_id=bindparam("trial_id"))
    for name in ("trial_params", "trial_values", "trial_intermediate_values")
)

Rows = list[dict[str, Any]]


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


@cache
def _inserting(table: str) -> Insert:
    return insert(_TABLES[table]).inline()  # Otherwise a lone row would return its key.


@cache
def _inserting_one(table: str) -> Insert:
    return insert(_TABLES[table])


def _replace(connection: Connection, table: str, rows: Rows, key: str) -> None:
    """Inserts rows, each in place of any that has its trial and `key`."""
    if rows:
        statement = upserting(connection.dialect.name, _TABLES[table], ("trial_id", key))
        connection.execute(statement, rows)


def _insert(connection: Connection, table: str, **values: Any) -> int:
    key = connection.execute(_inserting_one(table), values).inserted_primary_key
    assert key is not None
    return int(key[0])


def has_study(connection: Connection, name: str) -> bool:
    return connection.scalar(select(_studies.c.study_id).filter_by(study_name=name)) is not None


def add_study(connection: Connection, study: Study) -> int:
    study_id = _insert(connection, "studies", study_name=study.name)
    objectives = study.plan.objectives.directions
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
    for table in reversed(_SCHEMA.sorted_tables):
        if "study_id" in table.c:
            connection.execute(delete(table).where(table.c.study_id == study_id))
        elif "trial_id" in table.c:
            connection.execute(delete(table).where(table.c.trial_id.in_(own_trials)))


def add_trial(connection: Connection, study: Study, trial: Run) -> int:
    """Returns the trial's id. Its parameters are still to be added."""
    return _insert(
        connection,
        "trials",
        study_id=study.optuna_id,
        number=trial.number,
        state="RUNNING",
        datetime_start=_now(),
    )


def drop_params(connection: Connection, trials: Collection[Run]) -> None:
    if trials:
        connection.execute(_DROP_PARAMS, [{"trial_id": trial.optuna_id} for trial in trials])


def add_params(connection: Connection, study: Study, trials: Collection[Run]) -> None:
    rows, known = [], _described(study.plan.space.model_dump_json()) if trials else {}
    for trial in trials:
        for name, value in trial.params.items():
            described, text = known[name]
            rows.append(
                {
                    "trial_id": trial.optuna_id,
                    "param_name": name,
                    "param_value": described.to_internal_repr(value),
                    "distribution_json": trial.distributions.get(name, text),
                }
            )
    if rows:
        connection.execute(_inserting("trial_params"), rows)


@lru_cache(maxsize=16)
def _described(space: str) -> dict[str, tuple[BaseDistribution, str]]:
    """Labels choices for people. Optuna takes no list or object, so those are JSON text."""
    found = {}
    for each in Space.model_validate_json(space).dimensions:
        plain = [unpacked(choice) for choice in each.choices or ()]
        labels = [
            v if v is None or v is c else as_text(v)
            for v, c in zip(plain, each.choices or (), strict=True)
        ]
        shown = CategoricalDistribution(labels) if labels else distribution(each)
        found[each.name] = distribution(each), distribution_to_json(shown)
    return found


def drop_scores(connection: Connection, trials: Collection[Run]) -> None:
    if trials:
        connection.execute(_DROP_SCORES, [{"trial_id": trial.optuna_id} for trial in trials])


def set_scores(connection: Connection, scores: Mapping[tuple[int | None, int], float]) -> None:
    """Takes the score for each pair of a trial's id and an epoch."""
    kinds = {math.inf: "INF_POS", -math.inf: "INF_NEG"}
    rows = [
        {
            "trial_id": trial_id,
            "step": epoch,
            "intermediate_value": score if math.isfinite(score) else None,
            "intermediate_value_type": "FINITE"
            if math.isfinite(score)
            else kinds.get(score, "NAN"),
        }
        for (trial_id, epoch), score in scores.items()
    ]
    _replace(connection, "trial_intermediate_values", rows, "step")


def end_trials(connection: Connection, study: Study, trials: list[Run]) -> None:
    if not trials:
        return
    ends = [
        {"of_id": t.optuna_id, "state": _STATES[t.state], "datetime_complete": _now()}
        for t in trials
    ]
    connection.execute(_END, ends)
    objectives = study.plan.objectives
    values: Rows = []
    notes: Rows = []
    constraints: Rows = []
    for trial in trials:
        key, figures = {"trial_id": trial.optuna_id}, finite_metrics(trial.figures(objectives))
        if trial.score is not None and figures.keys() >= objectives.directions.keys():
            values += [
                {**key, "objective": at, "value": figures[name], "value_type": "FINITE"}
                for at, name in enumerate(objectives.directions)
            ]
        why = {"reason": trial.reason, "detail": trial.detail} if trial.reason else {}
        notes += _attributes(trial, {**finite_metrics(trial.metrics), **trial.user_attrs, **why})
        if excesses := list(objectives.excesses(trial.figures(objectives)).values()):
            constraints += _attributes(trial, {"constraints": excesses})
    # A dashboard that was opened on the database directly may have written these already.
    connection.execute(_DROP_VALUES, [{"trial_id": t.optuna_id} for t in trials])
    if values:
        connection.execute(_inserting("trial_values"), values)
    _replace(connection, "trial_user_attributes", notes, "key")
    _replace(connection, "trial_system_attributes", constraints, "key")


def _attributes(trial: Run, notes: Mapping[str, Any]) -> Rows:
    return [
        {"trial_id": trial.optuna_id, "key": k, "value_json": json.dumps(v)}
        for k, v in notes.items()
    ]
