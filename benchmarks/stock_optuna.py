"""Stock Optuna around our own trainer: `python -m benchmarks.stock_optuna SPEC FOLDER WORKERS`.

It is TPE with the median pruner over the study's whole space, and its policy is the best trial's.
It prints that policy's test, on the episodes that a study's winner is tested on.
"""

import json
import sys
import time
from contextlib import closing, suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from hpo.config.plan import Plan
from hpo.controller.work import assignment
from hpo.schemas.run import Run
from hpo.service.context import Context
from hpo.service.planning import draft_study
from hpo.storage.study import Study
from trials.common.contract import Params, Stopped
from trials.common.optuna_types import distribution
from trials.common.space import Space
from trials.rl.training import train
from trials.rl.work import FinalTest


def suggest(trial: optuna.Trial, space: Space) -> Params:
    """Asks Optuna for each dimension that the ones before it have switched on."""
    params: Params = {}
    for each in space.parents_first:
        if each.is_active(params):
            params[each.name] = trial._suggest(each.name, distribution(each))
    return params


def _study(folder: Path, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        study_name="stock",
        storage=JournalStorage(JournalFileBackend(str(folder / "journal"))),
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.MedianPruner(),
        load_if_exists=True,
    )


def _work(plan: Plan, folder: Path, worker: int, deadline: float) -> None:
    def objective(trial: optuna.Trial) -> float:
        number, params = trial.number, suggest(trial, plan.space)
        run = Run("search", number, number, params, plan.trial_seed(number))
        (saved := folder / str(trial.number)).mkdir()
        work, scores = assignment(Study("stock", {}, plan, uid=""), run, folder, saved), []
        reports = train(work, stopping=lambda: time.time() > deadline)
        with suppress(Stopped), closing(reports):
            for report in reports:
                scores.append(report.epoch.score)
                trial.report(report.epoch.score, report.epoch.epoch)
                if report.last:
                    trial.set_user_attr("checkpoint", str(saved / report.checkpoint))
                    return max(scores)
                (saved / report.checkpoint).unlink()
                if trial.should_prune():
                    break
        raise optuna.TrialPruned

    study = _study(folder, plan.trial_seed(worker))
    study.optimize(objective, timeout=deadline - time.time(), catch=Exception)


def main(spec: dict[str, Any], folder: Path, workers: int) -> None:
    plan, study = draft_study(spec, Context(folder), folder).plan, _study(folder, 0)
    deadline = time.time() + plan.spec.budget.time
    with get_context("spawn").Pool(workers) as pool:
        pool.starmap(_work, [(plan, folder, worker, deadline) for worker in range(workers)])
    best = study.best_trial
    work = FinalTest(
        problem=plan.problem,
        agent=plan.spec.agent,
        params=best.params,
        seed=0,
        width=plan.training.width,
        checkpoints=(Path(best.user_attrs["checkpoint"]),),
        chosen=0,
    )
    test = work.run(bool)["test"]
    figures = {key: test[key] for key in ("score", "low", "high")}
    print(json.dumps(figures | {"trials": len(study.trials), "params": best.params}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
