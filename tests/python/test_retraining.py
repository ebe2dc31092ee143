import pytest

import hpo


def train(trial):
    (trial.checkpoint_dir / "seed.txt").write_text(str(trial.seed))
    for epoch in range(1, trial.epochs + 1):
        yield trial.params["x"] * epoch + trial.seed % 7 / 100


def objective(trial):
    return (
        trial.suggest_float("x", 0, 1) + trial.suggest_categorical("bonus", [0, 2]) + trial.seed % 2
    )


def test_a_function_has_several_seeds_and_its_winner_is_retrained(here):
    space, training = {"x": {"low": 0.0, "high": 1.0}}, {"epochs": 2, "seeds": 2}
    keys = {"n_trials": 2, "workers": 1, "progress": False, "finalists": {"count": 0}}
    study = hpo.tune(train, space, name="first", training=training, **keys)
    assert study.log(0).count("hpo: attempt 1") == 2
    again = study.retrain("again", seeds=3, steps="2x", workers=1, progress=False)
    curves = again.curves()
    assert again.params == study.best.params and sorted({*curves["step"]}) == [1, 2, 3, 4]
    assert again.result.validation.seeds == curves[curves["step"] == 4]["score"].tolist()
    assert f"x: {study.best.params['x']!r}" in here.hpo("params", "again").stdout
    assert "only Python can give" in here.hpo("retrain", "first", "--name", "b", status=2).stderr
    with pytest.raises(hpo.InputError, match="changed"):
        hpo.load_study("first").retrain("other", function=objective)


def test_an_optuna_objective_is_retrained_with_its_winning_values(here):
    keys = {"n_trials": 2, "workers": 2, "progress": False, "finalists": {"count": 0}}
    study = hpo.tune(objective, direction="maximize", training={"seeds": 2}, pruner="none", **keys)
    assert all(
        each.value - sum(each.params.values()) == pytest.approx(0.5) for each in study.trials
    )
    again = study.retrain("again", seeds=2, workers=1, progress=False)
    level = sum(study.best_params.values())
    assert sorted(again.result.validation.seeds) == pytest.approx([level, level + 1])
    assert again.to_optuna().best_params == study.best_params
