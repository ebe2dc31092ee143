"""Brings plans to today's rules, which are version 4, and stores trials as runs."""

import json
import sys
import zlib
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_MARK = "\ue000"
_UNMARK = "import os,sys;c=[w.replace('\\ue000','') for w in sys.argv[1:]];os.execvp(c[0],c)"
_BATCH = 1_000
_OF_ATTEMPTS = """stalls orphaned restarts recorded_by furthest replayed controller worker
    lease_expires checkpoint folder inherits saved_bytes"""
_CHECKS = {
    "role": "role IN ('search', 'finalist', 'refit', 'test', 'repair', 'seed_check', 'part')",
    "state": "state IN ('running', 'paused', 'complete', 'pruned', 'failed')",
}
_CANCELLED = (
    "SELECT count(*) FROM hpo_trials "
    "WHERE study_id = :id AND role = 'search' AND reason = 'cancelled'"
)
_WHOLE_TILT = {"name": "kept_tilt", "type": "float", "default": 1.0, "low": 1.0, "high": 1.0}


def _execute(statement: str, *rows: Any) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), *rows)


def _without_placeholders(command: list[str], names: list[str]) -> list[str]:
    """Keeps braces that only look like placeholders, by a mark that is removed at the start."""
    marked = command
    for name in (*names, "seed", "number", "source", "epochs", "checkpoint_dir"):
        marked = [word.replace("{" + name, "{" + _MARK + name) for word in marked]
    return command if marked == command else [sys.executable, "-c", _UNMARK, *marked]


def _convert_runs(study: sa.Row[Any], *, restart: bool) -> None:
    """With `restart`, unfinished runs begin again, since their checkpoints lack the episodes."""
    key, last = "study_id = :id AND (role, number)", {"id": study.id, "role": "", "number": 0}
    onward = f"SELECT * FROM hpo_trials WHERE {key} > (:role, :number) ORDER BY role, number"
    while rows := _execute(f"{onward} LIMIT {_BATCH}", last).all():
        changed = []
        for row in rows:
            run, last = json.loads(row.body), last | {"role": row.role, "number": row.number}
            attempts = {name: run.pop(name) for name in _OF_ATTEMPTS.split() if name in run}
            if run["state"] == "running" and restart:
                attempts |= {"checkpoint": None, "replayed": 0}
            if run["state"] == "running" and run["detail"] is not None:
                run["state"] = "paused"
            source, run["final"] = run.pop("source"), run.pop("told", False)
            run["attempts"] = attempts | {"count": run["attempts"]}
            run["trial"] = row.number if source is None else source
            changed.append(last | {"state": run["state"], "body": json.dumps(run)})
        changes = "state = :state, body = :body"
        _execute(f"UPDATE hpo_trials SET {changes} WHERE {key} = (:role, :number)", changed)


def _record_search(uid: str, plan: dict[str, Any]) -> None:
    """Records the dates that a study searched on. Without its bars, those alone count as seen."""
    known = _execute("SELECT 1 FROM hpo_seals WHERE searched_by = :uid", {"uid": uid}).first()
    if (summary := plan["task"].get("summary")) and not known:
        dates = summary["segments"]["train"]["start"], summary["segments"]["validation"]["end"]
        times = [round(datetime.fromisoformat(each).timestamp() * 1e6) * 1_000 for each in dates]
        _execute(
            "INSERT INTO hpo_seals (first_time, last_time, bars, searched_by) "
            "VALUES (:first, :last, :bars, :uid)",
            {"first": times[0], "last": times[1], "bars": zlib.compress(b""), "uid": uid},
        )


def _convert(study: sa.Row[Any], earlier: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Takes the uid and the converted plan of each `earlier` study, by its name."""
    plan = json.loads(study.plan)
    task, dimensions, start = plan["task"], plan["space"]["dimensions"], plan.get("warm_start")
    names, terms = [each["name"] for each in dimensions], task.get("terms", {})
    if plan.get("version", 2) == 2:
        plan["has_defaults"] = plan["spec"]["agent"] != "none"
    if task["kind"] == "command" and task.pop("literal", True):
        task["command"] = _without_placeholders(task["command"], names)
    _convert_runs(study, restart=task["kind"] == "gym" and not task.pop("whole_episodes", False))
    if terms.get("volatility_target") and not terms["long_only"] and "kept_tilt" not in names:
        dimensions.append(_WHOLE_TILT)
    if "terms" in task:
        task["spec" if task["kind"] == "gym" else "config"] = task.pop("terms")
    if start and not start.get("lineage") and isinstance(plan["spec"]["warm_start"], str | None):
        uid, source = earlier.get(start["source"], ("", {}))
        if uid:
            _record_search(uid, source)
            start["lineage"] = [uid, *(source.get("warm_start") or {}).get("lineage", ())]
    return plan | {"version": 4}


def upgrade() -> None:
    _execute("ALTER TABLE hpo_studies RENAME COLUMN tally TO progress")
    with op.batch_alter_table("hpo_trials") as table:
        for name, condition in _CHECKS.items():
            table.drop_constraint(f"ck_hpo_trials_{name}", type_="check")
            table.create_check_constraint(f"ck_hpo_trials_{name}", condition)
    earlier: dict[str, tuple[str, dict[str, Any]]] = {}
    for study in _execute("SELECT * FROM hpo_studies ORDER BY id").all():
        earlier[study.name] = study.uid, (plan := _convert(study, earlier))
        progress = json.loads(study.progress)
        progress["paused"], policy = progress.pop("set_aside", 0), progress.get("policy")
        numbers = [policy[1], *progress.pop("pooled", ())] if policy else []
        progress["policy"] = [[policy[0], number] for number in numbers]
        progress["cancelled"] = _execute(_CANCELLED, {"id": study.id}).scalar_one()
        row = {"id": study.id, "plan": json.dumps(plan), "progress": json.dumps(progress)}
        _execute("UPDATE hpo_studies SET plan = :plan, progress = :progress WHERE id = :id", row)
