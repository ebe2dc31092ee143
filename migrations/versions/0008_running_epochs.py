"""Gives each epoch of a running trial a row, so that a report does not rewrite those before it."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_RUNNING = "SELECT study_id, role, number, body FROM hpo_trials WHERE state = 'running'"
_REWRITE = (
    "UPDATE hpo_trials SET body = :body "
    "WHERE study_id = :study_id AND role = :role AND number = :number"
)


def upgrade() -> None:
    study = sa.ForeignKey("hpo_studies.id", ondelete="CASCADE")
    epochs = op.create_table(
        "hpo_epochs",
        sa.Column("study_id", sa.Integer, study, primary_key=True),
        sa.Column("role", sa.String(20), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("epoch", sa.Integer, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    connection = op.get_bind()
    for row in connection.execute(sa.text(_RUNNING)).all():
        key, trial = row._asdict(), json.loads(row.body)
        if moved := [key | {"epoch": e["epoch"], "body": json.dumps(e)} for e in trial["epochs"]]:
            connection.execute(epochs.insert(), moved)
            rest = trial | {"epochs": [], "recorded_by": trial["attempts"]}
            connection.execute(sa.text(_REWRITE), key | {"body": json.dumps(rest)})
