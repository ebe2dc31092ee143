"""An Optuna objective whose space has branches. Run it as `python conditional.py [TRIALS]`."""

import sys

import numpy as np
import optuna

import hpo

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, 300)
Y = np.sin(6 * X) + rng.normal(0, 0.2, 300)
(train_x, test_x), (train_y, test_y) = np.split(X, [200]), np.split(Y, [200])


def objective(trial: optuna.Trial) -> float:
    if trial.suggest_categorical("regressor", ["polynomial", "kernel"]) == "polynomial":
        degree = trial.suggest_int("degree", 1, 20)
        predicted = np.polynomial.Chebyshev.fit(train_x, train_y, degree)(test_x)
    else:
        bandwidth = trial.suggest_float("bandwidth", 1e-2, 1, log=True)
        power = trial.suggest_categorical("power", [1, 2])
        weights = np.exp(-(np.abs((test_x[:, None] - train_x) / bandwidth) ** power)) + 1e-12
        predicted = weights @ train_y / weights.sum(1)
    trial.set_user_attr("largest_error", np.abs(predicted - test_y).max())
    return np.mean((predicted - test_y) ** 2)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 60
    study = optuna.create_study(direction="minimize")
    # With Optuna, this line is: study.optimize(objective, n_trials=trials)
    study = hpo.tune(objective, direction="minimize", n_trials=trials)

    print("Trials:", len(study.trials))
    print("Best:", study.best_value, study.best_params, study.best_trial.user_attrs)
