"""Creates the tables of sweeps and schedules."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "hpo_sweeps",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(200), nullable=False),
        sa.Column("run", sa.Integer, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("ended", sa.Double, index=True),
        sa.Column("notify_at", sa.Double, index=True),
        sa.Column("notify_tries", sa.Integer, nullable=False),
        sa.UniqueConstraint("name", "run", name="uq_hpo_sweeps_run"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "hpo_schedules",
        sa.Column("name", sa.String(200), primary_key=True),
        sa.Column("version", sa.String(32), nullable=False),
        sa.Column("next_firing", sa.Double, index=True),
        sa.Column("body", sa.Text, nullable=False),
    )
