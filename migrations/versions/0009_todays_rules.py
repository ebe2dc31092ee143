"""Brings stored plans to today's rules, which are version 4."""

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
_WHOLE_TILT = {"name": "kept_tilt", "type": "float", "default": 1.0, "low": 1.0, "high": 1.0}


def _execute(statement: str, *rows: Any) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), *rows)


def _without_placeholders(command: list[str], names: list[str]) -> list[str]:
    """Keeps braces that only look like placeholders, by a mark that is removed at the start."""
    marked = command
    for name in (*names, "seed", "number", "source", "epochs", "checkpoint_dir"):
        marked = [word.replace("{" + name, "{" + _MARK + name) for word in marked]
    return command if marked == command else [sys.executable, "-c", _UNMARK, *marked]


def _restart_trials(study: sa.Row[Any]) -> None:
    """Their checkpoints lack the running episodes, which an epoch no longer cuts short."""
    running = "SELECT * FROM hpo_trials WHERE study_id = :id AND state = 'running'"
    key = "study_id = :study_id AND role = :role AND number = :number"
    for row in _execute(running, {"id": study.id}).all():
        body = json.dumps(json.loads(row.body) | {"checkpoint": None, "replayed": 0})
        _execute(f"UPDATE hpo_trials SET body = :body WHERE {key}", row._asdict() | {"body": body})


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
    if task["kind"] == "gym" and not task.pop("whole_episodes", False):
        _restart_trials(study)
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
    earlier: dict[str, tuple[str, dict[str, Any]]] = {}
    for study in _execute("SELECT id, name, uid, plan FROM hpo_studies ORDER BY id").all():
        earlier[study.name] = study.uid, (plan := _convert(study, earlier))
        row = {"id": study.id, "plan": json.dumps(plan)}
        _execute("UPDATE hpo_studies SET plan = :plan WHERE id = :id", row)
