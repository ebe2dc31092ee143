"""Makes a study file out of the arguments of `hpo.tune`."""

from collections.abc import Mapping
from typing import Any

from hpo.domain.spec import NO_AGENT
from hpo.specs.from_python import plain
from trials.errors import InputError, shown

_OPTUNAS_BUDGET = {"n_trials": "trials", "timeout": "time"}
_OPTUNAS_OTHERS = {
    "sampler": "Use search={'sampler': 'tpe'}, or leave it out.",
    "pruner": "Use search={'pruner': 'median'}, or leave it out.",
    "storage": "Use db for Postgres, or leave it out for SQLite.",
    "study_name": "Use name.",
    "load_if_exists": "Leave it out: a study of that name always goes on.",
    "catch": "Leave it out: an exception fails only its own trial.",
    "callbacks": "Leave it out, and read the study that is returned.",
    "gc_after_trial": "Leave it out, or call gc.collect() in the function.",
    "task": "Leave it out: the function is the task.",
}


def tuning_spec(
    space: Mapping[str, Any] | None, direction: Any, keys: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns all of the file but its name."""
    for key in keys.keys() & _OPTUNAS_OTHERS:
        raise InputError(f"hpo.tune takes no {key}. {_OPTUNAS_OTHERS[key]}")
    keys = {"agent": NO_AGENT, **keys}
    ways = _directions(keys.pop("directions", direction))
    written = plain(keys | ({} if space is None else {"space": space}))
    for theirs, ours in _OPTUNAS_BUDGET.items():
        if (amount := written.pop(theirs, None)) is not None:
            if not isinstance(budget := written.get("budget") or {}, dict) or ours in budget:
                raise InputError(f"{theirs} is given, and so is budget.{ours}. Remove one of them.")
            written["budget"] = budget | {ours: amount}
    suggests = not written.get("space") and written["agent"] == NO_AGENT
    directed = bool(ways or written.get("objectives"))
    if suggests and not directed:
        raise InputError(
            "direction is missing. Without space, the function is an Optuna objective. Optuna "
            "minimises by default and hpo maximises, so pass direction='minimize' or "
            "direction='maximize'."
        )
    if objectives := written.get("objectives"):
        if ways and isinstance(objectives, dict) and ways != [*objectives.values()][: len(ways)]:
            raise InputError(
                f"direction is {shown(direction)}, but objectives is {shown(objectives)}. Leave "
                "direction out."
            )
    elif len(ways) > 1:
        written["objectives"] = {f"value_{place}": way for place, way in enumerate(ways)}
    task = {"kind": "function", "suggests": suggests, "directed": directed}
    alone = ways and not written.get("objectives")
    return written | {"task": task | ({"direction": ways[0]} if alone else {})}


def _directions(given: Any) -> list[str]:
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    words = [str(getattr(each, "name", each)).lower().replace("ise", "ize") for each in listed]
    if set(words) - {"minimize", "maximize"}:
        raise InputError(
            f"direction is {shown(given)}. Use 'minimize' or 'maximize', or a list with one for "
            "each value that the function returns."
        )
    return words
