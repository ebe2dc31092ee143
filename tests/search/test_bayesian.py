"""The full Gaussian process, and when the default sampler uses it."""

import math
import random
import statistics

import numpy as np
import optuna
import pytest
from scipy import optimize, stats

import hpo
from hpo.samplers import sampler
from hpo.samplers.gaussian_process import GaussianProcess
from trials.common.space import Dimension, choice

UNIT = [Dimension(name=name, type="float", low=0.0, high=1.0, default=0.5) for name in "xy"]


def fitted(dimensions=UNIT, count=15):
    rng = np.random.default_rng(0)
    places = rng.random((count, len(dimensions)))
    places[:, 2:] = places[:, 2:].round()
    scores = -np.square(places - 0.3).sum(1)
    return GaussianProcess(
        dimensions, places, scores, rng.random(count).round() / 2, warps=True
    ), rng


def test_the_gradient_of_the_fit_is_that_of_finite_differences():
    model, rng = fitted([*UNIT, choice("kind", ("a", "b"), "a", "")])
    logs = model._prior + rng.normal(0, 0.3, len(model._prior))
    plain = optimize.approx_fprime(logs, lambda at: model._loss(at)[0], 1e-6)
    assert model._loss(logs)[1] == pytest.approx(plain, abs=1e-3)


def test_the_kernel_by_matrix_products_is_the_plain_one():
    model, _ = fitted([*UNIT, choice("kind", ("a", "b"), "a", "")])
    plain = model._matern(np.sqrt(5 * model._squares @ model._rates))
    assert model._cross(model._places) == pytest.approx(plain)


def test_expected_improvement_is_the_textbooks_and_does_not_underflow():
    model, rng = fitted()
    places = rng.random((20, 2))
    means, deviations = model._predict(places)
    z = (means - (best := np.median(means))) / deviations
    plain = deviations * (stats.norm.pdf(z) + z * stats.norm.cdf(z))
    assert np.exp(model._log_improvement(places, best)) == pytest.approx(plain, abs=1e-9)
    assert np.isfinite(model._log_improvement(places, 1e3)).all()


def test_a_running_trial_takes_away_doubt_and_moves_no_prediction():
    model, rng = fitted(count=8)
    places = rng.random((5, 2))
    means, deviations = model._predict(places)
    model._believe(places[:1])
    after, doubts = model._predict(places)
    assert after == pytest.approx(means)
    assert doubts[0] < 2e-3 < deviations[0]
    assert (doubts <= deviations + 1e-12).all()


def branin(trial):
    x, y = trial.suggest_float("x", -5, 10), trial.suggest_float("y", 0, 15)
    valley = y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


def searched(objective, trials, seed=0):
    study = optuna.create_study(sampler=hpo.Sampler(seed=seed))
    study.optimize(objective, trials)
    return study


def test_forty_trials_find_branins_published_minimum():
    found = [searched(branin, 40, seed).best_value for seed in range(3)]
    assert statistics.median(found) == pytest.approx(0.397887, abs=0.01)


def noise(trial):
    return branin(trial) * 0 + random.Random(trial.number).random()


def wide(trial):
    return sum(trial.suggest_float(f"x{at}", -1, 1) ** 2 for at in range(17))


def capped(trial):
    return max(20, branin(trial))


def branching(trial):
    return branin(trial) - (trial.params["x"] > 0 and trial.suggest_float("z", 0, 1))


@pytest.mark.parametrize(
    ("objective", "least", "most"),
    [(branin, 0.9, 1), (noise, 0, 0.4), (wide, 0, 0), (branching, 0, 0), (capped, 0, 0)],
)
def test_only_few_dimensions_with_smooth_scores_are_optimised(objective, least, most, monkeypatch):
    used, optimised = [], sampler.optimised

    def counted(*given):
        used.append(optimised(*given))
        return used[-1]

    monkeypatch.setattr(sampler, "optimised", counted)
    searched(objective, 40)
    assert least <= statistics.fmean(each is not None for each in used[-20:]) <= most


def test_stopped_curves_alone_can_lead_to_the_optimum():
    def objective(trial):
        level = (trial.suggest_float("x", 0, 1) - 0.7) ** 2
        for step in range(1, 9):
            trial.report(level + 1 / step, step)
            if step == 2 and 1 < trial.number < 14:
                raise optuna.TrialPruned
        return level + 1 / 8

    assert searched(objective, 20).best_params["x"] == pytest.approx(0.7, abs=0.02)
