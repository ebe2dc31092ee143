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

import trials
from hpo.config.plan import Plan
from hpo.controller.work import assignment
from hpo.schemas.run import Trial
from hpo.service.context import Context
from hpo.service.planning import draft_study
from trials.common.contract import Params, Stopped
from trials.common.space import Space
from trials.rl.work import FinalTest


def suggest(trial: optuna.Trial, space: Space) -> Params:
    """Asks Optuna for each dimension once those that it depends on have switched it on."""
    params: Params = {}
    while waiting := [d for d in space.dimensions if d.name not in params and d.is_active(params)]:
        for each in waiting:
            if each.choices:
                params[each.name] = trial.suggest_categorical(each.name, each.choices)
            elif each.type == "int":
                params[each.name] = trial.suggest_int(
                    each.name, *each.bounds, step=each.step or 1, log=each.log
                )
            else:
                params[each.name] = trial.suggest_float(
                    each.name, *each.bounds, step=each.step, log=each.log
                )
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
        ours = Trial(trial.number, suggest(trial, plan.space), plan.trial_seed(trial.number))
        (saved := folder / str(trial.number)).mkdir()
        work, scores = assignment(plan, ours, folder, saved), []
        reports = trials.run(work, stopping=lambda: time.time() > deadline)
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
        task=plan.task,
        agent=plan.spec.agent,
        params=best.params,
        seed=0,
        width=plan.training.width,
        checkpoints=(Path(best.user_attrs["checkpoint"]),),
        chosen=0,
    )
    test = plan.task.test(work, bool)["test"]
    figures = {key: test[key] for key in ("score", "low", "high")}
    print(json.dumps(figures | {"trials": len(study.trials), "params": best.params}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
