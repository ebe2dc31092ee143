"""Gives each trial's score, seconds, epochs and reason a column, so that pages can sort by them."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_COLUMNS: dict[str, Any] = {
    "score": sa.Double,
    "seconds": sa.Double,
    "epochs": sa.Integer,
    "reason": sa.String(20),
}
_KEY = "study_id, role, number"
_BATCH = 1_000


def upgrade() -> None:
    for name, kind in _COLUMNS.items():
        op.add_column("hpo_trials", sa.Column(name, kind))
    connection, key = op.get_bind(), "(:study_id, :role, :number)"
    onward = f"SELECT {_KEY}, body FROM hpo_trials WHERE ({_KEY}) > {key} ORDER BY {_KEY}"
    changes = ", ".join(f"{name} = :{name}" for name in _COLUMNS)
    last = {"study_id": 0, "role": "", "number": 0}
    while rows := connection.execute(sa.text(f"{onward} LIMIT {_BATCH}"), last).all():
        changed = []
        for row in rows:
            trial, last = json.loads(row.body), {name: getattr(row, name) for name in last}
            trial["epochs"] = len(trial["epochs"])
            changed.append(last | {name: trial[name] for name in _COLUMNS})
        statement = f"UPDATE hpo_trials SET {changes} WHERE ({_KEY}) = {key}"
        connection.execute(sa.text(statement), changed)
