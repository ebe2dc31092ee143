"""Decides what it means to submit a study or a sweep under a name that is taken."""

import json
import math
import re
from typing import Any

from hpo.config.plan import Plan
from hpo.schemas.errors import ConflictError
from hpo.storage.study import Study
from trials.common.errors import shown
from trials.common.fields import leaves_of
from trials.common.files import without_hash

_BUDGET_KEYS = ("budget.trials", "budget.time")
ADJUSTABLE = {"priority": "prioritise", "collaborators": "share"}
"""The keys that may change at any time, each with its action's name in the audit log."""
SWEEP_BUDGET_KEYS = {f"study.{key}" for key in _BUDGET_KEYS}


def is_extension(study: Study, written: dict[str, Any], plan: Plan, *, may_extend: bool) -> bool:
    """Returns False for the same study again, and True for the same with a larger budget.

    Any other change raises `ConflictError`, as does a larger budget without `may_extend`.
    """
    before, after = dict(leaves_of(study.written)), dict(leaves_of(written))
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    changed = [key for key in changed if not (may_extend and key in ADJUSTABLE)]
    if study.plan.task.content_hash and study.plan.task.content_hash == plan.task.content_hash:
        changed = [key for key in changed if not _same_uploads(key, before, after)]
    old, new = _allowance(study.plan), _allowance(plan)
    if old == new or (may_extend and outgrows(plan, study.plan)):
        changed = [key for key in changed if key not in _BUDGET_KEYS]
    if not changed and list(study.plan.spec.objectives) != list(plan.spec.objectives):
        raise ConflictError(
            f"The study {study.name!r} exists, with its objectives in another order. The first "
            "names the best trial, so keep the order, or use another name."
        )
    differences = [f"{key} was {_was(before, key)} and is {_was(after, key)}" for key in changed]
    if study.plan.retrains != plan.retrains:
        differences.append(f"it retrains {study.plan.retrains or 'no other study'}")
    snapshot, given = study.plan.task.content_hash, plan.task.content_hash
    if not changed and snapshot and given and snapshot != given:
        differences.append("the bars of task.data or task.dataset have changed since it began")
    if not changed and study.plan.task.code_hash not in (None, plan.task.code_hash):
        differences.append(
            "the code of task.env has changed since it began (`hpo resume` keeps the earlier code)"
        )
    if differences:
        raise ConflictError(
            f"The study {study.name!r} exists, and differs: {'; '.join(differences[:10])}. Only "
            "a larger budget can be given to it, by `hpo run` or PATCH. Use another name."
        )
    # A default that a later release changes must not extend the study by itself.
    return old != new and any(before.get(key) != after.get(key) for key in _BUDGET_KEYS)


def outgrows(plan: Plan, earlier: Plan) -> bool:
    """Says whether the plan has more trials or more time, and less of neither."""
    old, new = _allowance(earlier), _allowance(plan)
    return old != new and all(now >= then for then, now in zip(old, new, strict=True))


def sweep_changes(before: dict[str, Any], after: dict[str, Any]) -> set[str]:
    """Returns the keys in which two sweep files differ so as to make different studies.

    Uploaded datasets are left out: a change in them counts as new data, not as a changed key.
    """

    def defining(written: dict[str, Any]) -> dict[str, Any]:
        leaves = dict(
            leaves_of({key: written.get(key) for key in ("study", "matrix", "warm_start")})
        )
        return {key: value for key, value in leaves.items() if not _names_uploads(key, value)}

    old, new = defining(before), defining(after)
    return {key for key in old | new if old.get(key) != new.get(key)}


def _names_uploads(key: str, value: Any) -> bool:
    if not key.startswith(("matrix.task.dataset", "study.task.dataset.")):
        return False
    listed = value if isinstance(value, list) else [value] * key.startswith("study.")
    names = [
        str(n) for each in listed for n in (each.values() if isinstance(each, dict) else [each])
    ]
    return bool(names) and all(without_hash(name) != name for name in names)


def _same_uploads(key: str, *files: dict[str, Any]) -> bool:
    """Says whether files differ at a key only in the hashes that end the names of uploads."""
    values = {re.sub(r'-[0-9a-f]{12}"', '"', json.dumps(each.get(key))) for each in files}
    return key.startswith(("task.dataset", "task.features")) and len(values) == 1


def _allowance(plan: Plan) -> tuple[float, float]:
    return plan.trials, plan.spec.budget.time or math.inf


def _was(leaves: dict[str, Any], key: str) -> str:
    return shown(leaves[key]) if key in leaves else "not set"
