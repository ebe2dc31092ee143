"""Creates the tables of studies, trials, events, seals, datasets and controllers."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _study_key() -> sa.Column[int]:
    study = sa.ForeignKey("hpo_studies.id", ondelete="CASCADE")
    return sa.Column("study_id", sa.Integer, study, primary_key=True)


def upgrade() -> None:
    op.create_table(
        "hpo_studies",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(200), nullable=False, unique=True),
        sa.Column("uid", sa.String(32), nullable=False),
        sa.Column("optuna_id", sa.Integer, nullable=False),
        sa.Column("sweep_id", sa.Integer, index=True),
        sa.Column("kind", sa.String(20), nullable=False),
        sa.Column("state", sa.String(20), nullable=False, index=True),
        sa.Column("written", sa.Text, nullable=False),
        sa.Column("plan", sa.Text, nullable=False),
        sa.Column("tally", sa.Text, nullable=False),
        sa.Column("result", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("message", sa.Text),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("round", sa.Integer, nullable=False),
        sa.Column("events", sa.Integer, nullable=False),
        sa.Column("lease_token", sa.String(32)),
        sa.Column("lease_holder", sa.Text),
        sa.Column("lease_expires", sa.Double),
        sa.Column("created", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "hpo_trials",
        _study_key(),
        sa.Column("role", sa.String(20), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("state", sa.String(20), nullable=False),
        sa.Column("merit", sa.Double),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_index("ix_hpo_trials_state", "hpo_trials", ["study_id", "role", "state", "merit"])
    op.create_table(
        "hpo_events",
        _study_key(),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("kind", sa.String(20), nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "hpo_seals",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("first_time", sa.BigInteger, nullable=False),
        sa.Column("last_time", sa.BigInteger, nullable=False),
        sa.Column("bars", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "hpo_datasets",
        sa.Column("name", sa.String(200), primary_key=True),
        sa.Column("file", sa.String(32), nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "hpo_controllers",
        sa.Column("holder", sa.String(400), primary_key=True),
        sa.Column("workers", sa.Text, nullable=False),
        sa.Column("seen", sa.Double, nullable=False),
    )
