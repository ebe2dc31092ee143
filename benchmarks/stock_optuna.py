"""Stock Optuna around our own trainer: `python -m benchmarks.stock_optuna SPEC FOLDER`.

It is TPE with the median pruner over the study's whole space, from the defaults on. It prints the
test of its best trial's policy, on the episodes that a study's winner is tested on.
"""

import json
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import optuna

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


def search(plan: Plan, folder: Path, deadline: float) -> optuna.Study:
    def objective(trial: optuna.Trial) -> float:
        number, params = trial.number, suggest(trial, plan.space)
        run = Run("search", number, number, params, plan.trial_seed(number))
        (saved := folder / str(trial.number)).mkdir()
        work, scores = assignment(Study("stock", {}, plan, uid=""), run, folder, saved), {}
        reports = train(work, stopping=lambda: time.time() > deadline)
        with suppress(Stopped), closing(reports):
            for report in reports:
                scores |= {each.epoch: each.score for each in (*report.revised, report.epoch)}
                trial.report(report.epoch.score, report.epoch.epoch)
                if report.last:
                    trial.set_user_attr("checkpoint", str(saved / report.checkpoint))
                    return max(scores.values())
                (saved / report.checkpoint).unlink()
                if trial.should_prune():
                    break
        raise optuna.TrialPruned

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=plan.spec.search.seed)
    study = optuna.create_study(
        direction="maximize", sampler=sampler, pruner=optuna.pruners.MedianPruner()
    )
    study.enqueue_trial(plan.space.configure())
    study.optimize(objective, timeout=deadline - time.time(), catch=Exception)
    return study


def main(spec: dict[str, Any], folder: Path) -> None:
    plan = draft_study(spec, Context(folder), folder).plan
    study = search(plan, folder, time.time() + plan.spec.budget.time)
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
    score = work.run(bool)["test"]["score"]
    print(json.dumps({"score": score, "trials": len(study.trials), "winner": best.number}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
