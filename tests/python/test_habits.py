"""Functions and objectives as people write them."""

import functools
import logging
import math
import os
import random
import sys
from pathlib import Path

import optuna
import pytest
import threadpoolctl

import hpo
from hpo.backends.logs import MOST_BYTES
from hpo.controller.optuna_study import OptunaStudy

SPACE = {"x": {"low": 0.0, "high": 1.0, "default": 0.5}}
ALONE = {"workers": 1, "progress": False}
QUICK = ALONE | {"finalists": {"count": 0}}


class Decay:
    pass


@pytest.mark.parametrize(
    "choices",
    [
        [Decay(), Decay(), Decay()],
        [lambda: 1, lambda: 2],
        [functools.partial(train, 1) for train in (min, min)],
        [1, 1.0, True, "1"],
        [(1, 2), [1, 2]],
        [len, "len", [Decay()], [Decay()]],
    ],
)
def test_choices_with_one_label_are_each_given_back_as_themselves(here, choices):
    def objective(trial):
        given = trial.suggest_categorical("c", choices)
        return [each is given for each in choices].index(True)

    study = hpo.tune(objective, direction="maximize", search={"sampler": "grid"}, **QUICK)
    assert sorted(trial.value for trial in study.trials) == list(range(len(choices)))


def test_a_rerun_has_a_number_of_its_own_and_knows_its_source(here):
    def train(trial):
        score = trial.params["x"] + random.random()
        with Path(f"model-{trial.number}").open("x") as file:
            file.write(f"{trial.source} {score}")
        return score

    hpo.tune(train, SPACE, name="mine", n_trials=3, **ALONE)
    study = hpo.tune(train, SPACE, name="mine", n_trials=5, **ALONE)
    for trial in study.trials:
        assert Path(f"model-{trial.number}").read_text() == f"{trial.number} {trial.value}"
    saved = {path.read_text() for path in Path().glob("model-*")}
    seeds = study.result.validation.seeds
    assert len(set(seeds)) >= 3 and {f"{study.result.trial} {each}" for each in seeds} <= saved


def test_a_trainer_that_repeats_itself_is_rerun_once_and_gets_no_interval(here):
    def train(trial):
        yield from (0, trial.params["x"])

    result = hpo.tune(train, SPACE, n_trials=8, **ALONE).result
    assert {len(each.seeds) for each in result.finalists} == {1}
    assert len(list(here.home.glob("studies/*/finalist-*"))) == len(result.finalists)
    gain = result.tuning_gain
    assert (gain.score, gain.low, gain.high) == (result.params["x"] - 0.5, None, None)
    assert result.seed_noise is None and "no interval over seeds" in result.warnings[0]


@pytest.mark.parametrize(("direction", "worst"), [("minimize", math.inf), ("maximize", -math.inf)])
def test_the_worst_infinity_ranks_last_and_breaks_nothing(here, direction, worst):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return worst if trial.number < 10 else -worst if trial.number == 10 else x

    study = hpo.tune(objective, direction=direction, n_trials=12, **QUICK)
    assert study.best.number == 11
    assert list(study.trials_dataframe().state) == ["pruned"] * 10 + ["failed", "complete"]


@pytest.mark.parametrize("pruner", ["auto", "median"])
def test_reports_that_mislead_prune_nothing_and_the_study_says_so(here, pruner):
    def objective(trial):
        accuracy = trial.suggest_float("q", 0, 1)
        for step in range(5):
            trial.report(1 - accuracy + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return accuracy

    keys = {"direction": "maximize", "n_trials": 40, "search": {"pruner": pruner}}
    study = hpo.tune(objective, **keys, **QUICK)
    assert study.best_value > 0.9 and "prune nothing" in study.warnings[0]
    assert set(study.trials_dataframe().state[25:]) == {"complete"}


def test_thousands_of_reports_are_averaged_and_the_returned_score_stands(here):
    def objective(trial):
        for step in range(2_500):
            trial.report(step, step)
        return trial.suggest_float("x", 0, 1)

    (trial,) = hpo.tune(objective, direction="maximize", n_trials=1, **QUICK).trials
    assert trial.value == trial.params["x"]
    assert list(trial.intermediate_values.values()) == [n + 1.5 for n in range(0, 2_500, 4)]


def test_what_a_trial_does_to_its_worker_does_not_reach_the_next(here):
    def train(trial):
        untouched = Path("bars.csv").exists() and "MODE" not in os.environ
        print("still logged")
        os.chdir(trial.checkpoint_dir)
        os.environ["MODE"], sys.stdout = "fast", None
        if not (child := os.fork()):
            sys.exit(3)
        return untouched + os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    study = hpo.tune(train, SPACE, n_trials=3, **QUICK)
    assert [trial.value for trial in study.trials] == [4] * 3
    assert "still logged" in study.log(2)


SPAWNING = """
import multiprocessing, hpo

def execute(x):
    return x * x

def train(trial):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(execute, [3]).get(60)

if __name__ == "__main__":
    keys = {"n_trials": 2, "workers": 1, "finalists": {"count": 0}}
    print([t.value for t in hpo.tune(train, {"x": {"low": 0.0, "high": 1.0}}, **keys).trials])
"""


def test_a_spawned_child_finds_the_scripts_own_function(workspace, python):
    (workspace.folder / "mine.py").write_text(SPAWNING)
    assert python(workspace, "mine.py").communicate(timeout=200)[0] == "[9.0, 9.0]\n"


def test_a_functions_log_is_bounded_while_it_prints(here):
    def train(trial):
        largest = 0
        for _ in range(3_000):
            print("x" * 10_000)
            largest = max(largest, os.fstat(1).st_size)
        return largest

    assert 0 < hpo.tune(train, SPACE, n_trials=1, **QUICK).best_value <= MOST_BYTES


def test_the_caller_keeps_its_log_level_and_its_threads(here, monkeypatch, caplog):
    def threads():
        return {
            each["num_threads"]
            for each in threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        }

    def ask(*arguments, ask=OptunaStudy.begin):
        while_sampling.update(threads())
        return ask(*arguments)

    monkeypatch.setattr(OptunaStudy, "begin", ask)
    monkeypatch.setattr(logging.getLogger("optuna"), "propagate", True)
    while_sampling, search = set(), {"sampler": "tpe"}
    with caplog.at_level(logging.DEBUG, "optuna"), threadpoolctl.threadpool_limits(2, "blas"):
        hpo.tune(lambda trial: trial.params["x"], SPACE, n_trials=12, search=search, **QUICK)
        assert (optuna.logging.get_verbosity(), while_sampling) == (logging.DEBUG, {1})
        assert 2 in threads() and "new study" not in caplog.text
