"""Writes Optuna's own rows inside our transactions.

Optuna's storage commits each statement by itself, so a lease could not guard its writes. Its table
models are private, which is why its version is pinned; a test checks that the stock
`optuna.load_study` reads these rows.
"""

import json
import math
from datetime import UTC, datetime
from typing import Any

from optuna.distributions import distribution_to_json
from optuna.storages._rdb.models import BaseModel
from sqlalchemy import Connection, delete, insert, select, update

from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.specs.distributions import distribution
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
    direction = "MAXIMIZE" if study.plan.sign > 0 else "MINIMIZE"
    _insert(connection, "study_directions", study_id=study_id, direction=direction, objective=0)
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
    rows = []
    for name, value in trial.params.items():
        described = distribution(study.plan.space.by_name[name])
        rows.append(
            {
                "trial_id": trial_id,
                "param_name": name,
                "param_value": described.to_internal_repr(value),
                "distribution_json": distribution_to_json(described),
            }
        )
    connection.execute(insert(_TABLES["trial_params"]), rows)
    return trial_id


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


def end_trial(connection: Connection, trial: Trial) -> None:
    key = {"trial_id": trial.optuna_id}
    ended = {"state": _STATES[trial.state], "datetime_complete": _now()}
    connection.execute(update(_trials).filter_by(**key).values(ended))
    # A dashboard that was opened on the database directly may have written these already.
    values, attributes = _TABLES["trial_values"], _TABLES["trial_user_attributes"]
    connection.execute(delete(values).filter_by(**key))
    if trial.score is not None:
        _insert(connection, values.name, **key, objective=0, value=trial.score, value_type="FINITE")
    if trial.reason:
        notes = {"reason": trial.reason, "detail": trial.detail}
        connection.execute(delete(attributes).filter_by(**key).where(attributes.c.key.in_(notes)))
        rows = [
            {**key, "key": name, "value_json": json.dumps(text)} for name, text in notes.items()
        ]
        connection.execute(insert(attributes), rows)
