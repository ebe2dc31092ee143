"""Optuna's samplers, pruners, callbacks and plots, in our studies."""

import math
import runpy

import optuna
import pytest
from optuna import pruners, samplers, visualization

import hpo

QUICK = {"workers": 1, "progress": False, "finalists": {"count": 0}, "direction": "minimize"}
GRID = {"x": [-2.0, 0.5, 3.0], "depth": [1, 4], "kind": ["a", "b"]}


def bowl(trial):
    x, depth = trial.suggest_float("x", -5, 5), trial.suggest_int("depth", 1, 9)
    return (x - 2) ** 2 + abs(depth - 4) + (trial.suggest_categorical("kind", ["a", "b"]) == "a")


def curve(trial):
    level = bowl(trial)
    for step in range(1, 28):
        trial.report(level + 9 / step + math.sin(step * level), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return level


def stock(objective, trials, **keys):
    study = optuna.create_study(study_name="same", **keys)
    study.optimize(objective, trials)
    return study


def story(study):
    return [(each.params, each.state, each.intermediate_values) for each in study.trials]


@pytest.mark.parametrize(
    "make",
    [
        lambda: samplers.TPESampler(seed=1),
        lambda: samplers.CmaEsSampler(seed=1, warn_independent_sampling=False),
        lambda: samplers.GridSampler(GRID, seed=1),
        lambda: samplers.NSGAIISampler(seed=1, population_size=5),
    ],
    ids=["tpe", "cmaes", "grid", "nsgaii"],
)
def test_a_sampler_suggests_what_it_does_in_optuna_even_across_a_restart(here, make):
    for trials in (7, 16, 30):
        ours = hpo.tune(bowl, name="same", sampler=make(), n_trials=trials, **QUICK)
    expected = stock(bowl, 30, sampler=make())
    assert [each.params for each in ours.trials] == [each.params for each in expected.trials]
    assert ours.best_params == expected.best_params


@pytest.mark.parametrize(
    "make",
    [pruners.HyperbandPruner, lambda: pruners.HyperbandPruner(1, 27), pruners.MedianPruner],
    ids=["hyperband-auto", "hyperband", "median"],
)
def test_a_pruner_stops_the_trials_that_it_does_in_optuna(here, make):
    def keys():
        return {"sampler": samplers.TPESampler(seed=2), "pruner": make()}

    ours = hpo.tune(curve, name="same", n_trials=40, **keys(), **QUICK)
    assert story(ours.to_optuna()) == story(stock(curve, 40, **keys()))
    stopped = [each for each in ours.trials if each.state.name == "PRUNED"]
    assert len(stopped) >= 8


def test_a_grid_stays_whole_where_some_of_it_fails(here):
    def train(trial):
        if trial.params["kind"] == "c":
            raise RuntimeError("broken")
        return trial.params["depth"]

    space = {"depth": {"low": 1, "high": 8}, "kind": {"choices": ["a", "b", "c"]}}
    study = hpo.tune(train, space, sampler="grid", **QUICK)
    assert len({str(each.params) for each in study.trials}) == len(study.trials) == 24
    assert study.document.failures[0].param == "kind"


def test_a_sampler_that_raises_fails_the_study_in_words(here):
    class Broken(samplers.RandomSampler):
        def sample_independent(self, *_):
            raise ZeroDivisionError("no luck")

    with pytest.raises(hpo.StudyFailedError, match="sampler Broken failed with ZeroDivisionError"):
        hpo.tune(bowl, sampler=Broken(), n_trials=3, **QUICK)
    with pytest.raises(hpo.InputError, match=r"Pass an instance of optuna\.pruners"):
        hpo.tune(bowl, pruner=pruners.MedianPruner, **QUICK)


def test_an_objective_sees_its_study_and_can_add_to_it_and_stop_it(here):
    def objective(trial):
        assert isinstance(trial, optuna.Trial)
        study, value = trial.study, bowl(trial)
        assert study.direction == optuna.study.StudyDirection.MINIMIZE
        trial.set_user_attr("best", study.best_value if trial.number else None)
        if trial.number == 1:
            study.enqueue_trial({"x": 2.0, "depth": 4, "kind": "b"})
            study.set_user_attr("note", study.study_name)
        if trial.number == 3:
            study.stop()
        return value

    study = hpo.tune(objective, name="seen", n_trials=20, **QUICK).to_optuna()
    assert (len(study.trials), study.best_trial.number, study.best_value) == (4, 2, 0)
    assert study.trials[1].user_attrs["best"] == study.trials[0].value
    assert study.user_attrs["note"] == "seen"


def test_optunas_lightgbm_callback_runs(here, outside_data, capsys):
    runpy.run_path(str(outside_data / "cases/pruning-callback/tune.py"), run_name="__main__")
    assert float(capsys.readouterr().out) == pytest.approx(0.76, abs=0.03)
    (study,) = here.local().studies().items
    assert study.trials.complete == 3


def test_optunas_plots_draw_the_study_and_its_winner_is_marked(here):
    ours = hpo.tune(curve, n_trials=15, **QUICK | {"finalists": {"count": 2, "seeds": 1}})
    study = ours.to_optuna()
    names = "optimization_history slice contour parallel_coordinate param_importances edf rank"
    for name in (*names.split(), "timeline", "intermediate_values"):
        assert getattr(visualization, f"plot_{name}")(study).data
    assert (study.best_trial.number, study.best_value) == (ours.best.number, ours.best_value)
    assert [t.number for t in study.trials if t.user_attrs.get("winner")] == [ours.result.trial]
    study.optimize(bowl, 2)
    assert len(ours.trials) == len(study.trials) - 2


def test_a_samplers_constraints_func_binds_the_best_trial_and_the_winner(here):
    def objective(trial):
        x = trial.suggest_float("x", -5, 5)
        trial.set_user_attr("excess", [2 - x])
        return x * x

    def make():
        return samplers.TPESampler(seed=1, constraints_func=lambda t: t.user_attrs["excess"])

    keys = QUICK | {"finalists": {"count": 2, "seeds": 1}}
    ours = hpo.tune(objective, name="same", sampler=make(), n_trials=16, **keys)
    expected = stock(objective, 16, sampler=make())
    assert [each.params for each in ours.trials] == [each.params for each in expected.trials]
    assert ours.best_params == ours.result.params == expected.best_params
    assert ours.best_params["x"] >= 2 > min(abs(each.params["x"]) for each in ours.trials)

    def yielding(trial):
        yield trial.params["x"]

    with pytest.raises(hpo.StudyFailedError, match="bound a metric under `constraints`"):
        hpo.tune(yielding, {"x": {"low": 0.0, "high": 1.0}}, sampler=make(), n_trials=2, **QUICK)


@pytest.mark.parametrize("space", [None, {"x": {"low": -5.0, "high": 5.0}}])
def test_what_an_objective_enqueues_runs_once_with_its_attributes_and_within_range(here, space):
    def objective(trial):
        if trial.number < 3:
            trial.study.enqueue_trial({"x": 1.0}, {"memo": "mine"}, skip_if_exists=True)
            trial.study.enqueue_trial({"x": 9.0}, skip_if_exists=True)
        trial.set_user_attr("seen", trial.user_attrs.get("memo"))
        return trial.suggest_float("x", -5, 5)

    study = hpo.tune(objective, space, n_trials=6, **QUICK)
    trials = study.to_optuna().trials
    assert [(t.number, t.user_attrs["seen"]) for t in trials if t.value == 1] == [(1, "mine")]
    assert max(trial.value for trial in trials) <= 5
    assert study.warnings == [
        "In trial 2, an enqueued value was out of range, and not used: x = 9.0"
    ]


def test_a_grid_refuses_choices_that_differ_from_trial_to_trial(here):
    def objective(trial):
        wide = trial.suggest_categorical("wide", [False, True])
        return trial.suggest_categorical("size", [3, 4, 5] if wide else [1, 2])

    with pytest.raises(hpo.StudyFailedError, match="sampler grid failed with ValueError"):
        hpo.tune(objective, sampler="grid", n_trials=9, **QUICK)


def test_a_pruner_sees_the_studys_attributes_and_the_times_of_ended_trials(here):
    class Reading(pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number == study.user_attrs["stop"] and bool(study.trials[0].duration)

    def objective(trial):
        trial.study.set_user_attr("stop", 2)
        return curve(trial)

    study = hpo.tune(objective, pruner=Reading(), n_trials=4, **QUICK)
    assert [each.number for each in study.trials if each.state.name == "PRUNED"] == [2]
