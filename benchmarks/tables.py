"""Tables of real DQN runs (automl/arlbench), as a trainer that looks its results up."""

import math
import random
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpo.domain.trial import Trial
from trials.contract import Epoch, Params

_PRIORITISED = {"active_when": {"buffer_prio_sampling": [True]}}
SPACE: dict[str, dict[str, Any]] = {
    "buffer_batch_size": {"choices": [64, 128, 256]},
    "buffer_prio_sampling": {"choices": [False, True]},
    "use_target_network": {"choices": [False, True]},
    "buffer_size": {"low": 1024, "high": 120_000},
    "initial_epsilon": {"low": 0.5, "high": 1.0},
    "learning_rate": {"low": 1e-6, "high": 0.1, "log": True},
    "learning_starts": {"low": 0, "high": 2048},
    "target_epsilon": {"low": 0.001, "high": 0.2},
    "buffer_alpha": {"low": 0.01, "high": 1.0, **_PRIORITISED},
    "buffer_beta": {"low": 0.01, "high": 1.0, **_PRIORITISED},
    "buffer_epsilon": {"low": 1e-7, "high": 1e-3, "log": True, **_PRIORITISED},
    "target_update_interval": {
        "low": 1,
        "high": 100,
        "active_when": {"use_target_network": [True]},
    },
}


def _place(params: dict[str, Any]) -> np.ndarray:
    """In the unit cube, with inactive dimensions at the middle."""
    shares = []
    for name, entry in SPACE.items():
        value = params.get(name)
        if value is None or pd.isna(value):
            shares.append(0.5)
        elif "choices" in entry:
            shares.append(entry["choices"].index(value) / (len(entry["choices"]) - 1))
        else:
            scale = math.log if entry.get("log") else float
            low, high = scale(entry["low"]), scale(entry["high"])
            shares.append((scale(value) - low) / (high - low))
    return np.array(shares)


class Table:
    def __init__(self, path: Path) -> None:
        rows = pd.read_csv(path).sort_values(["config_id", "seed", "budget"])
        configurations = rows.drop_duplicates("config_id").to_dict("records")
        self._places = np.array([_place(each) for each in configurations])
        self.returns = (
            rows["return"].to_numpy().reshape(len(configurations), rows["seed"].nunique(), -1)
        )
        self.epochs = self.returns.shape[2]
        self.quality = self.returns[:, :, -1].mean(axis=1)

    def nearest(self, params: Params) -> int:
        return int(np.square(self._places - _place(params)).sum(axis=1).argmin())

    def curve(self, params: Params, rng: random.Random) -> list[float]:
        """One training: one seed's returns."""
        return self.returns[self.nearest(params), rng.randrange(self.returns.shape[1])].tolist()

    def trainer(self, trial: Trial) -> Iterator[Epoch]:
        curve = self.curve(trial.params, random.Random(trial.seed))
        return (Epoch(epoch=epoch, score=score) for epoch, score in enumerate(curve, start=1))

    def regret(self, params: Params) -> float:
        """How far the configuration's mean final return, over all seeds, is below the best."""
        return float(self.quality.max() - self.quality[self.nearest(params)])


@cache
def load_table(path: Path) -> Table:
    return Table(path)
