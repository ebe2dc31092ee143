"""Stock Optuna's samplers and pruners, on any problem whose training is a curve to look up.

Their results are kept in `peers.jsonl` beside this file, so that each is run only once.
"""

import json
import os
import random
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import optuna
from optuna import pruners, samplers

from trials.common.contract import Params

PEERS = ("tpe + median", "tpe + hyperband", "gp")
Job = tuple[str, int | str, str, int, int]
"""A suite, its task, a method, the budget in whole trainings, and a seed."""

_RESULTS = Path(__file__).with_name("peers.jsonl")
_SAMPLERS = {"tpe": samplers.TPESampler, "gp": samplers.GPSampler, "cmaes": samplers.CmaEsSampler}


def _suggest(trial: optuna.Trial, space: dict[str, Any]) -> Params:
    params: Params = {}
    for name, entry in space.items():
        if any(params[parent] not in held for parent, held in entry.get("active_when", {}).items()):
            continue
        if "choices" in entry:
            params[name] = trial.suggest_categorical(name, entry["choices"])
        else:
            suggest = trial.suggest_int if isinstance(entry["low"], int) else trial.suggest_float
            params[name] = suggest(name, entry["low"], entry["high"], log=entry.get("log", False))
    return params


def stock(
    method: str,
    space: dict[str, Any],
    train: Callable[[Params, random.Random], list[float]],
    *,
    epochs: int,
    trainings: int,
    seed: int,
) -> Params:
    """Returns the best parameters that it finds with the epochs of so many whole `trainings`."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler, _, pruner = method.partition(" + ")
    study = optuna.create_study(
        study_name=f"repeat-{seed}",
        direction="maximize",
        sampler=_SAMPLERS[sampler](seed=seed),
        pruner={
            "median": pruners.MedianPruner(),
            "hyperband": pruners.HyperbandPruner(max_resource=epochs),
        }.get(pruner, pruners.NopPruner()),
    )
    rng, left = random.Random(seed), trainings * epochs

    def objective(trial: optuna.Trial) -> float:
        nonlocal left
        curve = train(_suggest(trial, space), rng)
        for epoch, score in enumerate(curve, start=1):
            left -= 1
            if not left:
                study.stop()
            if pruner:
                trial.report(score, epoch)
            if epoch < len(curve) and (not left or (pruner and trial.should_prune())):
                raise optuna.TrialPruned
        return curve[-1]

    with warnings.catch_warnings(action="ignore"):
        study.optimize(objective)
    return study.best_params


def _done(measure: Callable[[Job], float], job: Job) -> tuple[Job, float]:
    return job, measure(job)


def results(
    measure: Callable[[Job], float], jobs: list[Job], workers: int | None, save: Path | None = None
) -> dict[Job, float]:
    """Runs the jobs that have not been saved. Those of `auto` are saved only in the file `save`."""
    lines = [
        line
        for path in (_RESULTS, save)
        if path and path.exists()
        for line in path.read_text().splitlines()
    ]
    found = {tuple(row[:-1]): row[-1] for row in map(json.loads, lines)}
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    left = [job for job in jobs if job not in found]
    with get_context("spawn").Pool(workers) as pool:
        for job, value in pool.imap_unordered(partial(_done, measure), left):
            found[job] = value
            if path := save if job[2] == "auto" else _RESULTS:
                with path.open("a") as kept:
                    print(json.dumps([*job, value]), file=kept)
    return {job: found[job] for job in jobs}
