"""Adds owners, priorities, named tokens, logins and the record of changes.

All that is already stored becomes the admin's.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table in ("hpo_studies", "hpo_sweeps", "hpo_schedules", "hpo_datasets"):
        owner = sa.Column("owner", sa.String(200), nullable=False, server_default="admin")
        op.add_column(table, owner)
    priority = sa.Column("priority", sa.Double, nullable=False, server_default="1")
    op.add_column("hpo_studies", priority)
    op.create_table(
        "hpo_tokens",
        sa.Column("name", sa.String(200), primary_key=True),
        sa.Column("role", sa.String(20), nullable=False),
        sa.Column("digest", sa.String(64), nullable=False, unique=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("revoked", sa.Double),
        sa.CheckConstraint("role IN ('read', 'write', 'admin')", name="ck_hpo_tokens_role"),
    )
    op.create_table(
        "hpo_sessions",
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("token", sa.String(200)),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_table(
        "hpo_audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("who", sa.String(200), nullable=False),
        sa.Column("action", sa.String(20), nullable=False),
        sa.Column("kind", sa.String(20), nullable=False),
        sa.Column("name", sa.String(200), nullable=False, index=True),
    )
