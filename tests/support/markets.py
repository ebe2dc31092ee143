"""Small markets, and trials on them."""

from pathlib import Path

import numpy as np
import pandas as pd

from trials.common.contract import Training
from trials.market.env.config import fit_config
from trials.market.env.dimensions import TradingConfig
from trials.market.io.builtin import planted
from trials.market.io.reader import read_bars
from trials.market.problem import MarketProblem
from trials.rl.agents.registry import AGENTS
from trials.rl.work import Assignment

SPACES = {name: MarketProblem.space(agent) for name, agent in AGENTS.items()}
RAINBOW = SPACES["rainbow"]
SMALL = {
    "dueling_hidden_dim": 16,
    "batch_size": 16,
    "num_atoms": 11,
    "num_quantiles": 8,
    "rollout_steps": 8,
}
BRIEF = {"steps": 640, "epochs": 2, "envs": 8, "steps_per_update": 16, "width": 16}


def frame(count=900, seed=1, **features):
    return planted(count, seed=seed).assign(**features)


def bars_of(table, **options):
    return read_bars(table, **options).bars


def ohlc(rows):
    """Bars from (open, high, low, close) rows."""
    table = pd.DataFrame(np.array(rows, dtype=float), columns=["Open", "High", "Low", "Close"])
    return bars_of(table.assign(Date=pd.date_range("2020-01-01", periods=len(rows))))


def market_task(folder, table=None):
    bars = bars_of(frame() if table is None else table)
    validation_start = len(bars) * 2 // 3
    bars.save(path := folder / "search-bars.safetensors")
    terms = fit_config(bars, validation_start=validation_start)
    return MarketProblem(
        source=str(path), config=terms, validation_start=validation_start, test_start=len(bars)
    )


def assignment(task, params=None, training=None, agent="rainbow", **fields):
    folder = Path(getattr(task, "source", "")).parent
    space = task.space(AGENTS[agent], rare=True).on(*task.traits.keys() - task.lacking_traits())
    return Assignment(
        problem=task,
        inputs=task.inputs(folder, test=False),
        agent=agent,
        params=space.configure(SMALL | (params or {})),
        training=Training(**BRIEF | (training or {})),
        **{"seed": 1, **fields},
    )


def rainbow(params=None):
    return AGENTS["rainbow"].configure(RAINBOW.configure(params))


def trading(params=None):
    return TradingConfig(**RAINBOW.configure(params))
