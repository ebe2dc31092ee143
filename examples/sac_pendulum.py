"""Tunes Stable-Baselines3's SAC on Pendulum: `python sac_pendulum.py [TRIALS [STEPS]]`."""

import sys

from stable_baselines3 import SAC

import hpo
from hpo.sb3 import TrialCallback

TRIALS = int(sys.argv[1]) if sys.argv[1:] else 12
STEPS = int(sys.argv[2]) if sys.argv[2:] else 6_000
SPACE = {
    "learning_rate": {"low": 1e-4, "high": 1e-2, "log": True, "default": 3e-4},
    "tau": {"low": 1e-3, "high": 0.1, "log": True, "default": 0.005},
    "gamma": {"low": 0.9, "high": 0.999, "default": 0.99},
    "net_arch": {"choices": [[32, 32], [64, 64]], "default": [64, 64]},
}


def train(trial: hpo.Trial) -> None:
    params = trial.params
    layers = {"net_arch": params.pop("net_arch")}
    model = SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=layers, seed=trial.seed, **params)
    model.learn(STEPS, callback=TrialCallback(trial, "Pendulum-v1", episodes=5))


if __name__ == "__main__":
    study = hpo.tune(train, SPACE, name="sac-pendulum", budget={"trials": TRIALS})
    print(study.result.params, study.result.tuning)
    print("`hpo export sac-pendulum -o DIR` gives the winner's model.zip.")
