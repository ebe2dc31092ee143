"""An Optuna objective around Stable-Baselines3. Run it as `python sb3_a2c.py [TRIALS [STEPS]]`."""

import sys

import gymnasium
import optuna
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor
from torch import nn

import hpo

STEPS = int(sys.argv[2]) if sys.argv[2:] else 20_000


class PruningCallback(EvalCallback):
    def __init__(self, trial: optuna.Trial) -> None:
        env = Monitor(gymnasium.make("CartPole-v1"))
        super().__init__(env, n_eval_episodes=3, eval_freq=STEPS // 4, verbose=0)
        self.trial, self.pruned = trial, False

    def _on_step(self) -> bool:
        super()._on_step()
        if self.n_calls % self.eval_freq == 0:
            self.trial.report(self.last_mean_reward, self.n_calls)
            self.pruned = self.trial.should_prune()
        return not self.pruned


def objective(trial: optuna.Trial) -> float:
    gamma = 1 - trial.suggest_float("one_minus_gamma", 1e-4, 0.1, log=True)
    trial.set_user_attr("gamma", gamma)
    activation = trial.suggest_categorical("activation", ["Tanh", "ReLU"])
    model = A2C(
        "MlpPolicy",
        "CartPole-v1",
        gamma=gamma,
        n_steps=2 ** trial.suggest_int("log2_n_steps", 3, 8),
        learning_rate=trial.suggest_float("lr", 1e-5, 1e-1, log=True),
        policy_kwargs={"activation_fn": getattr(nn, activation)},
    )
    model.learn(STEPS, callback=(callback := PruningCallback(trial)))
    if callback.pruned:
        raise optuna.exceptions.TrialPruned
    return callback.last_mean_reward


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 30
    study = optuna.create_study(direction="maximize")
    # With Optuna, this line is: study.optimize(objective, n_trials=trials)
    study = hpo.tune(objective, direction="maximize", n_trials=trials)

    print("Trials:", len(study.trials))
    print("Best:", study.best_trial.value, study.best_trial.params, study.best_trial.user_attrs)
