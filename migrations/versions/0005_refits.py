"""Allows the stage and the trials in which a winner is trained afresh for a walk-forward test."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    connection = op.get_bind()
    # SQLite changes a constraint by copying the table, which would forget deleted studies' ids.
    counter = "FROM sqlite_sequence WHERE name = 'hpo_studies'"
    copied = connection.dialect.name == "sqlite"
    last_id = connection.scalar(sa.text(f"SELECT seq {counter}")) if copied else None
    with op.batch_alter_table("hpo_studies", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.drop_constraint("ck_hpo_studies_stage", type_="check")
        table.create_check_constraint(
            "ck_hpo_studies_stage", "stage IN ('search', 'finalists', 'refits', 'test', 'done')"
        )
    with op.batch_alter_table("hpo_trials") as table:
        table.drop_constraint("ck_hpo_trials_role", type_="check")
        table.create_check_constraint(
            "ck_hpo_trials_role", "role IN ('search', 'finalist', 'refit', 'test')"
        )
    if last_id:
        connection.execute(sa.text(f"DELETE {counter}"))
        restored = "INSERT INTO sqlite_sequence VALUES ('hpo_studies', :id)"
        connection.execute(sa.text(restored), {"id": last_id})
