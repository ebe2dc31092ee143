"""Small markets, and trials on them."""

import numpy as np
import pandas as pd

from trials.bars.builtin import planted
from trials.bars.reader import read_bars
from trials.bars.terms import fit_terms
from trials.contract import Assignment, MarketTask, Training
from trials.spaces import space_for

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
    bars.save(path := folder / "bars.safetensors")
    terms = fit_terms(bars, validation_start=validation_start)
    return MarketTask(
        bars=path, terms=terms, validation_start=validation_start, test_start=len(bars)
    )


def assignment(task, params=None, training=None, agent="rainbow", **fields):
    goals = task.kind == "gym" and task.terms.goals
    return Assignment(
        task=task,
        agent=agent,
        params=space_for(agent, task.kind, goals=goals).configure(SMALL | (params or {})),
        training=Training(**BRIEF | (training or {})),
        **{"seed": 1, **fields},
    )
