"""Defines `hpo.run`, `hpo.tune` and `hpo.load_study`."""

import itertools
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from hpo.config.environment import check_workers, from_environment
from hpo.config.from_python import ALONE, Bars, Location, Spec, given_study, plain
from hpo.config.study_file import NO_AGENT, OBJECT
from hpo.python.display import run_to_end
from hpo.python.study import Study
from hpo.schemas.documents import StudyDocument
from hpo.schemas.errors import ConflictError
from hpo.service.context import Context
from hpo.service.operator import BackendChoice
from hpo.service.planning import Draft, Planner, check_spec
from hpo.service.running import start_study_controller
from hpo.service.studies import Studies
from hpo.storage import queries, schema
from trials.common.errors import InputError, shown
from trials.common.fields import validated
from trials.common.origin import Identified
from trials.runners.function.fingerprints import fingerprint, parts_of
from trials.runners.function.pickling import check_function, name_of, pack_function
from trials.runners.function.runner import FunctionSpec

_FRAME = "DataFrame"

_OPTUNAS_BUDGET = {"n_trials": "trials", "timeout": "time"}
_OPTUNAS_OTHERS = {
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


def run(
    spec: Spec,
    *,
    bars: "Bars | None" = None,
    workers: int | None = None,
    progress: bool = True,
    home: Location | None = None,
    db: str | None = None,
    accept_changes: bool = False,
    sampler: BaseSampler | str | None = None,
    pruner: BasePruner | str | None = None,
    backend: Mapping[str, Any] | None = None,
) -> Study:
    """Runs a study to its end, as `hpo run` does. The same call resumes it, or extends it.

    `spec` is a study file's content or its path. `bars` is a DataFrame or a path or, for a basket,
    a dict of them by symbol.
    """
    check_workers(workers)
    studies = _open(home, db, backend)
    context = studies.context
    objects: dict[str, Any] = {}
    spec = _with_search(spec, objects) if isinstance(spec, Mapping) else spec
    written, folder, tables, _ = given_study(spec, bars, context.limits)
    written = _with_search(written, objects, sampler=sampler, pruner=pruner)
    names = {symbol: f"{_FRAME}-{at}" if symbol else _FRAME for at, symbol in enumerate(tables)}
    if tables:
        written["task"]["dataset"] = names.get(ALONE, names)
    frames = {names[symbol]: table for symbol, table in tables.items()}
    draft = Planner(context, folder, frames=frames, objects=objects).snapshot(
        check_spec(written, context)
    )
    study = studies.submit_draft(draft, to_run_here=True, accept_changes=accept_changes)
    run_to_end(
        studies,
        study,
        lambda: start_study_controller(context, workers, study.name, objects=objects),
        progress,
    )
    return Study(studies, study.name)


def tune(
    function: Callable[[Any], Any],
    space: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    direction: str | Sequence[str] | None = None,
    workers: int | None = None,
    progress: bool = True,
    home: Location | None = None,
    db: str | None = None,
    accept_changes: bool = False,
    sampler: BaseSampler | str | None = None,
    pruner: BasePruner | str | None = None,
    backend: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Study:
    """Searches for the parameters with which `function(trial)` scores best.

    The function returns its score, or yields one for each epoch. Without `space`, it is an Optuna
    objective, and needs `direction`. `keys` are those of a study file, such as `budget`, or
    Optuna's `n_trials`, `timeout` and `n_jobs`. The same call resumes the study, or extends it.
    If the function or its data has changed, that needs `accept_changes`. `sampler` and `pruner`
    are any of Optuna's, as objects or by name. `backend` can name a Ray cluster to train on.
    """
    check_function(function)
    if (jobs := keys.pop("n_jobs", -1)) != -1 and workers is None:
        workers = jobs
    check_workers(workers)
    progress = keys.pop("show_progress_bar", progress)
    objects: dict[str, Any] = {}
    keys = _with_search(keys, objects, sampler=sampler, pruner=pruner)
    written, studies = tuning_spec(space, direction, keys), _open(home, db, backend)
    context, identified = studies.context, Identified(fingerprint(function), parts_of(function))

    def drafted(name: str) -> Draft:
        checked = check_spec({"name": name, **written}, context)
        return Planner(context, Path.cwd(), function=identified, objects=objects).snapshot(checked)

    stem = re.sub(r"\W+", "_", name_of(function)).strip("_")[:40] or "function"
    draft = drafted(stem if name is None else name)  # Bad input is refused before anything is made.
    with pack_function(function) as pickled:
        if name is None:
            study = _submit_unnamed(studies, stem, identified.fingerprint, drafted, accept_changes)
        else:
            study = studies.submit_draft(draft, to_run_here=True, accept_changes=accept_changes)
        run_to_end(
            studies,
            study,
            lambda: start_study_controller(
                context, workers, study.name, objects=objects, function=pickled
            ),
            progress,
        )
    return Study(studies, study.name, function)


def load_study(name: str, *, home: Location | None = None, db: str | None = None) -> Study:
    """Opens a stored study, however it was started and whatever its state."""
    studies = _open(home, db)
    return Study(studies, studies.study(str(name)).name)


def _with_search(keys: Mapping[str, Any], objects: dict[str, Any], **given: Any) -> dict[str, Any]:
    """Puts a sampler and a pruner under `search`. Objects go by name there, and into `objects`."""
    if not isinstance(search := keys.get("search") or {}, Mapping):
        return dict(keys)
    search = dict(search)
    for part, base in (("sampler", BaseSampler), ("pruner", BasePruner)):
        if (chosen := given.get(part)) is not None and search.get(part) is not None:
            raise InputError(f"{part} is given, and so is search.{part}. Remove one of them.")
        if isinstance(chosen := search.get(part) if chosen is None else chosen, base):
            objects[part], chosen = chosen, OBJECT + type(chosen).__name__
        elif not isinstance(chosen, str | None):
            raise InputError(
                f"{part} is {shown(chosen)}. Pass an instance of optuna.{part}s.{base.__name__}, "
                "or a name such as 'auto'."
            )
        search |= {} if chosen is None else {part: chosen}
    return {**keys, "search": search} if search else dict(keys)


def _open(home: Location | None, db: str | None, backend: Any = None) -> Studies:
    usual = from_environment()
    folder = Path(home or usual.get("home", ".hpo"))
    context = Context(folder, db or usual.get("db"), usual.get("config"))
    if backend is not None:
        context.chosen_backend = validated(BackendChoice, plain(backend), "backend")
    return Studies(context)


def _submit_unnamed(
    studies: Studies, stem: str, code: str, drafted: Callable[[str], Draft], accept_changes: bool
) -> StudyDocument:
    """Goes on with this function's unfinished study, or else starts one.

    A finished one is never returned, since the files that the function reads may have changed.
    """
    named = schema.studies.c.name.startswith(f"{stem}-", autoescape=True)
    with studies.context.database.reading() as connection:
        found = queries.studies_where(connection, named)
    passed_over = []
    for study in found:
        unnamed = re.fullmatch(r"[0-9a-f]{8}(-\d+)?", study.name.removeprefix(f"{stem}-"))
        if (
            unnamed
            and study.plan.kind.spec is FunctionSpec
            and study.state not in ("finished", "cancelled")
        ):
            draft = drafted(study.name)
            changes = draft.plan.runner.changes_since(study.plan.runner)
            if accept_changes or not changes:
                with suppress(ConflictError):
                    return studies.submit_draft(
                        draft, to_run_here=True, accept_changes=accept_changes
                    )
            if study.state != "failed" or study.progress.leader:
                passed_over.append((study.name, changes[0] if changes else "the call's settings"))
    first, taken = f"{stem}-{code[:8]}", {study.name for study in found}
    names = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    draft = drafted(next(name for name in names if name not in taken))
    for name, change in passed_over[:1]:
        said = (
            f"This is a new study. It passed over {name!r}, which is unfinished, since {change} "
            "changed."
        )
        warnings.warn(said, stacklevel=3)
        draft = replace(draft, plan=draft.plan.changed(warnings=(*draft.plan.warnings, said)))
    return studies.submit_draft(draft, to_run_here=True)
