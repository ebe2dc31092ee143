"""How much of a faint, planted edge does a basket's study find, and does it find one in noise?"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import Saved, Targets, hpo
from hpo.backends import machine
from trials.bars.builtin import TREND_MEMORY, planted_basket

DATES, INSTRUMENTS, TREND, RISING = 10_000, 60, 0.05, 0.03
_COST = 1e-4  # The default fee and half the default spread.


class Case(NamedTuple):
    trend: float
    drift: float
    seed: int
    time: str


def reference_sharpe(closes: pd.DataFrame, trend: float, start: str) -> float:
    """Filters each instrument's trend as Kalman would, and holds it in proportion, after costs."""
    returns = closes.pct_change()
    deviation = returns.ewm(span=60, min_periods=60).std()
    # The steady state of the filter, for a trend this faint beside its noise.
    decay = np.hypot(1 - TREND_MEMORY, trend * (1 - TREND_MEMORY**2) ** 0.5)
    expected = (returns / deviation.shift()).ewm(alpha=decay, min_periods=260).mean()
    held = (expected / deviation)[closes.notna()].shift().fillna(0)
    net = (held * returns.fillna(0) - _COST * held.diff().abs()).sum(axis=1).loc[start:]
    return float(net.mean() / net.std() * 261**0.5)


def _study(case: Case) -> dict[str, Any]:
    closes = planted_basket(DATES, INSTRUMENTS, case.trend, case.drift, case.seed)
    task = {"kind": "market", "data": "basket.csv", "symbols": "all"}
    spec = {
        "name": "basket",
        "task": task,
        "budget": {"time": case.time},
        "search": {"seed": case.seed},
    }
    with tempfile.TemporaryDirectory() as scratch:
        closes.to_csv(Path(scratch, "basket.csv"), float_format="%.9g")
        study = hpo("run", spec, Path(scratch), "--workers", 1)
    test = study["result"]["test"]
    return {
        "edge": study["result"]["verdict"] == "edge",
        "doubts": study["result"]["doubts"],
        "score": test["score"],
        "timing": test["timing"],
        "momentum": test["baselines"]["momentum"],
        "reference": reference_sharpe(closes, case.trend, test["start"][:10]) if case.trend else 0,
        "trials": sum(study["trials"].values()),
        "seeds": test["pooled_seeds"],
        "seconds": study["seconds"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--save", type=Path, help="a file of results, to resume from")
    options, targets = parser.parse_args(), Targets()
    first, saved = options.first_seed, Saved(options.save)
    cases = [Case(TREND, 0, first + n, "5m") for n in range(5)]
    cases += [Case(0, RISING * (n % 2), first + 100 + n, "1m") for n in range(20)]
    with ThreadPoolExecutor(machine.cores()) as pool:  # Each study has one core.
        results = list(pool.map(lambda case: saved.once(str(case), lambda: _study(case)), cases))
    planted, edgeless = results[:5], results[5:]
    ours, rule = (
        statistics.fmean(each[key] / each["reference"] for each in planted)
        for key in ("score", "momentum")
    )
    targets.check(
        ours >= 0.7, f"studies reach {ours:.0%} of the reference, and momentum {rule:.0%}"
    )
    edges = sum(each["edge"] for each in edgeless)
    targets.check(edges <= 3, f"{edges} of {len(edgeless)} baskets with no trend say edge")
    targets.exit()


if __name__ == "__main__":
    main()
