"""Tables of real runs (automl/arlbench), as a trainer that looks its results up."""

import math
import random
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.simulation import simulated_plan
from trials.common.contract import Epoch, Params
from trials.rl.work import Assignment

_NOT_SEARCHED = ["config_id", "seed", "budget", "return"]
_MOST_CHOICES = 5


def _entry(column: pd.Series, switches: pd.DataFrame) -> dict[str, Any]:
    """Reads a dimension off its column, whose values are spread evenly on its own scale."""
    values = column.dropna()
    entry: dict[str, Any] = {}
    for name, switch in switches.items():
        if column.hasnans and column.notna().equals(switch):
            entry["active_when"] = {name: [True]}
    if values.nunique() <= _MOST_CHOICES:
        return entry | {"choices": sorted(values.unique().tolist())}
    number = int if (values % 1 == 0).all() else float
    low, middle, high = number(values.min()), values.median(), number(values.max())
    log = low > 0 and abs(middle - math.sqrt(low * high)) < abs(middle - (low + high) / 2)
    return entry | {"low": low, "high": high, "log": bool(log and high > 10 * low)}


class Table:
    def __init__(self, path: Path) -> None:
        rows = pd.read_csv(path).sort_values(["config_id", "seed", "budget"])
        configurations = rows.drop_duplicates("config_id").drop(columns=_NOT_SEARCHED)
        switches = configurations.select_dtypes(bool)
        self.space = {name: _entry(column, switches) for name, column in configurations.items()}
        self.places = np.array([self._place(each) for each in configurations.to_dict("records")])
        self.returns = (
            rows["return"].to_numpy().reshape(len(configurations), rows["seed"].nunique(), -1)
        )
        self.epochs = self.returns.shape[2]
        self.quality = self.returns[:, :, -1].mean(axis=1)

    def _place(self, params: dict[str, Any]) -> np.ndarray:
        """In the unit cube, with inactive dimensions at the middle."""
        shares = []
        for name, entry in self.space.items():
            value = params.get(name)
            if value is None or pd.isna(value):
                shares.append(0.5)
            elif "choices" in entry:
                shares.append(entry["choices"].index(value) / max(1, len(entry["choices"]) - 1))
            else:
                scale = math.log if entry["log"] else float
                low, high = scale(entry["low"]), scale(entry["high"])
                shares.append((scale(value) - low) / (high - low))
        return np.array(shares)

    def nearest(self, params: Params) -> int:
        return int(np.square(self.places - self._place(params)).sum(axis=1).argmin())

    @cached_property
    def uniform_draws(self) -> np.ndarray:
        """The configurations that 10,000 random points of the space are nearest to."""
        space, rng = simulated_plan(agent="none", space=self.space).space, random.Random(0)
        points = (
            {d.name: d.value_at(rng.random()) for d in space.dimensions} for _ in range(10**4)
        )
        return np.array([self.nearest(space.configure(point)) for point in points])

    def curve(self, params: Params, rng: random.Random) -> list[float]:
        """One training: one seed's returns."""
        return self.returns[self.nearest(params), rng.randrange(self.returns.shape[1])].tolist()

    def trainer(self, trial: Assignment) -> Iterator[Epoch]:
        curve = self.curve(trial.params, random.Random(trial.seed))
        return (Epoch(epoch=epoch, score=score) for epoch, score in enumerate(curve, start=1))

    def regret(self, params: Params) -> float:
        """How far the configuration's mean final return, over all seeds, is below the best."""
        return float(self.quality.max() - self.quality[self.nearest(params)])


@cache
def load_table(path: Path) -> Table:
    return Table(path)
