"""Lets the record of seen bars hold those that a study searched on, beside those of tests."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("hpo_seals", sa.Column("searched_by", sa.String(32)))
    op.create_index("ix_hpo_seals_searched_by", "hpo_seals", ["searched_by"])
