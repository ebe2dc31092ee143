"""Gives a study its stage and one tagged task, names an epoch's metrics, and adds constraints."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_CHECKS = {
    "hpo_studies": {
        "state": "state IN ('queued', 'running', 'paused', 'finished', 'cancelled', 'failed')",
        "stage": "stage IN ('search', 'finalists', 'test', 'done')",
        "done": "(state = 'finished') = (stage = 'done')",
        "lease": "lease_token IS NULL OR state IN ('queued', 'running')",
    },
    "hpo_trials": {
        "role": "role IN ('search', 'finalist', 'test')",
        "state": "state IN ('running', 'complete', 'pruned', 'failed')",
        "merit": "merit IS NULL OR state = 'complete'",
    },
    "hpo_events": {"kind": "kind IN ('study', 'trial', 'epoch')"},
}
_HINTS = ("columns", "date_format", "timezone", "symbol", "decimal")
_BATCH = 1_000


def _execute(statement: str, *rows: Any) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), *rows)


def _tagged_plan(plan: dict[str, Any]) -> dict[str, Any]:
    written = plan["spec"]["task"]
    market, gym, command = (plan.pop(key, None) for key in ("market", "gym", "command"))
    if market:
        market |= {key: written[key] for key in ("kind", "min_trades", "risk_charge")}
        market["reading"] = {key: written[key] for key in _HINTS}
    bare = {"kind": "external" if written["kind"] == "external" else "unpinned"}
    return plan | {"version": 2, "task": market or gym or command or bare}


def _name_metrics(epoch: dict[str, Any]) -> None:
    health = epoch.pop("health", None) or {}
    epoch["metrics"] = {name: value for name, value in health.items() if value is not None}


def _convert_trials(study: sa.Row[Any], role: str) -> bool:
    """Converts the trials of this role, and returns whether any is of the latest extension."""
    own, key = "study_id = :id AND role = :role", {"id": study.id, "role": role}
    query = f"SELECT number, body FROM hpo_trials WHERE {own} AND number > :after ORDER BY number"
    after, latest = -1, False
    while rows := _execute(f"{query} LIMIT {_BATCH}", key | {"after": after}).all():
        changed, after = [], rows[-1].number
        for row in rows:
            trial = json.loads(row.body)
            trial["extension"] = trial.pop("round")
            latest |= trial["extension"] == study.round
            for epoch in trial["epochs"]:
                _name_metrics(epoch)
            changed.append(key | {"number": row.number, "body": json.dumps(trial)})
        _execute(f"UPDATE hpo_trials SET body = :body WHERE {own} AND number = :number", changed)
    return latest


def _convert(study: sa.Row[Any]) -> None:
    stage = "search"
    for role, reached in (("search", "search"), ("finalist", "finalists"), ("test", "test")):
        stage = reached if _convert_trials(study, role) else stage
    tally = json.loads(study.tally)
    if tally["leader"] and tally["leader"]["epoch"]:
        _name_metrics(tally["leader"]["epoch"])
    columns = {
        "plan": json.dumps(_tagged_plan(json.loads(study.plan))),
        "tally": json.dumps(tally),
        "stage": "done" if study.state == "finished" else stage,
        "ask_and_tell": study.kind == "external",
    }
    changes = ", ".join(f"{name} = :{name}" for name in columns)
    _execute(f"UPDATE hpo_studies SET {changes} WHERE id = :id", columns | {"id": study.id})


def _mend_references() -> None:
    """Mends the references that the new foreign keys would refuse.

    A study whose Optuna study was deleted with Optuna's tools gets an empty one, and a study whose
    sweep is gone loses its `sweep_id`.
    """
    orphans = "SELECT * FROM hpo_studies WHERE optuna_id NOT IN (SELECT study_id FROM studies)"
    for study in {each.optuna_id: each for each in _execute(orphans)}.values():
        taken = _execute("SELECT 1 FROM studies WHERE study_name = :name", {"name": study.name})
        row = {"id": study.optuna_id, "name": study.uid if taken.first() else study.name}
        minimises = json.loads(study.plan)["spec"]["task"].get("direction") == "minimize"
        _execute("INSERT INTO studies (study_id, study_name) VALUES (:id, :name)", row)
        _execute(
            "INSERT INTO study_directions (study_id, direction, objective) VALUES (:id, :way, 0)",
            row | {"way": "MINIMIZE" if minimises else "MAXIMIZE"},
        )
    _execute(
        "UPDATE hpo_studies SET sweep_id = NULL WHERE sweep_id NOT IN (SELECT id FROM hpo_sweeps)"
    )


def upgrade() -> None:
    op.add_column("hpo_studies", sa.Column("stage", sa.String(20)))
    op.add_column("hpo_studies", sa.Column("ask_and_tell", sa.Boolean))
    for study in _execute("SELECT * FROM hpo_studies").all():
        _convert(study)
    _mend_references()
    # SQLite adds a constraint by copying the table, which would forget the ids of deleted studies.
    copied = op.get_bind().dialect.name == "sqlite"
    counter = "FROM sqlite_sequence WHERE name = 'hpo_studies'"
    last_id = _execute(f"SELECT seq {counter}").scalar() if copied else None
    with op.batch_alter_table("hpo_studies", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.drop_column("kind")
        table.alter_column("round", new_column_name="extensions")
        table.alter_column("stage", nullable=False)
        table.alter_column("ask_and_tell", nullable=False)
        table.create_foreign_key("fk_hpo_studies_sweep", "hpo_sweeps", ["sweep_id"], ["id"])
        table.create_foreign_key("fk_hpo_studies_optuna", "studies", ["optuna_id"], ["study_id"])
        for name, condition in _CHECKS["hpo_studies"].items():
            table.create_check_constraint(f"ck_hpo_studies_{name}", condition)
    for other in ("hpo_trials", "hpo_events"):
        with op.batch_alter_table(other) as table:
            for name, condition in _CHECKS[other].items():
                table.create_check_constraint(f"ck_{other}_{name}", condition)
    if last_id:
        _execute(f"DELETE {counter}")
        _execute("INSERT INTO sqlite_sequence VALUES ('hpo_studies', :id)", {"id": last_id})
