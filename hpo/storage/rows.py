"""Converts studies and trials to and from the rows of our tables."""

import json
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from sqlalchemy import Row

from hpo.config.plan import Plan
from hpo.schemas.documents import Result
from hpo.schemas.run import Run
from hpo.storage.study import Progress, Study
from trials.common.contract import Epoch
from trials.common.errors import InputError
from trials.common.plugins import PLUGINS

_RUN = TypeAdapter(list[Run], config=ConfigDict(ser_json_inf_nan="constants"))
_EPOCHS = TypeAdapter(list[Epoch])
_IDENTITY = ("name", "uid", "sweep_id", "optuna_id", "owner")
_PROGRESS = ("state", "stage", "error", "message", "seconds", "extensions")


@lru_cache(maxsize=256)
def _plan(text: str) -> Plan:
    try:
        return Plan.model_validate_json(text)
    except (ValidationError, KeyError):
        spec = json.loads(text)["spec"]
        raise InputError(
            f"The study {spec['name']!r}, with task.kind {spec['task']['kind']!r} and agent "
            f"{spec['agent']!r}, cannot be read here. Use the release and {PLUGINS} that made it."
        ) from None


def read_study(row: Row[Any]) -> Study:
    return Study(
        **{
            name: getattr(row, name) for name in (*_IDENTITY, *_PROGRESS, "id", "created", "events")
        },
        unattended=bool(getattr(row, "unattended", False)),
        written=json.loads(row.written),
        plan=_plan(row.plan),
        progress=Progress.model_validate_json(row.progress),
        result=Result.model_validate_json(row.result) if row.result else None,
    )


def study_progress(study: Study) -> dict[str, Any]:
    """Returns the columns that change as a study runs."""
    return {
        **{name: getattr(study, name) for name in _PROGRESS},
        "progress": study.progress.model_dump_json(),
        "result": study.result.model_dump_json() if study.result else None,
    }


def study_identity(study: Study) -> dict[str, Any]:
    return {name: getattr(study, name) for name in _IDENTITY}


def study_definition(study: Study) -> dict[str, Any]:
    return {
        "ask_and_tell": study.plan.driven_by != "controller",
        "priority": study.plan.spec.priority,
        "written": json.dumps(study.written),
        "plan": study.plan.model_dump_json(),
    }


def read_runs(rows: Sequence[Row[Any, Any]]) -> list[Run]:
    """Takes each trial's body and, if it is running, its epochs' bodies joined by commas."""
    found = _RUN.validate_json(f"[{','.join(body for body, _ in rows)}]")
    for run, (_, epochs) in zip(found, rows, strict=True):
        if epochs:
            run.epochs = sorted(_EPOCHS.validate_json(f"[{epochs}]"), key=attrgetter("epoch"))
    return found


def run_columns(study: Study, run: Run) -> dict[str, Any]:
    scored = run.state == "complete" and run.score is not None
    apart = {0: {"epochs"}} if not run.ended else None
    return {
        "state": run.state,
        "merit": study.plan.sign * (run.score or 0) if scored else None,
        "score": run.score,
        "seconds": run.seconds,
        "epochs": len(run.epochs),
        "reason": run.reason,
        "body": _RUN.dump_json([run], exclude=apart).decode()[1:-1],
    }
