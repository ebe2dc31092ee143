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
from trials.market.io.builtin import TREND_MEMORY, planted_basket

DATES, INSTRUMENTS, TREND, DRIFT = 10_000, 60, 0.05, 0.03
SPLIT = (0.45, 0.15, 0.4)
TRENDLESS = ("plain", "rising", "own drifts")
_COST = 1e-4  # The default fee and half the default spread.


class Case(NamedTuple):
    kind: str
    seed: int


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


def _closes(case: Case) -> pd.DataFrame:
    own = np.random.default_rng(case.seed).normal(0, DRIFT, INSTRUMENTS)
    drift = {"rising": DRIFT, "own drifts": own}.get(case.kind, 0)
    return planted_basket(DATES, INSTRUMENTS, TREND * (case.kind == "planted"), drift, case.seed)


def _study(case: Case) -> dict[str, Any]:
    closes, planted = _closes(case), case.kind == "planted"
    task = {"kind": "market", "data": "basket.csv", "symbols": "all", "split": SPLIT}
    # A search may keep any share of the tilt, so the verdict must hold at both ends.
    one_trial = {
        "budget": {"trials": 1},
        "space": {"kept_tilt": case.seed % 2},
        "finalists": {"count": 1, "seeds": 1},
    }
    spec = {"name": "basket", "task": task, "search": {"seed": case.seed}}
    spec |= {"budget": {"time": "3m"}} if planted else one_trial
    with tempfile.TemporaryDirectory() as scratch:
        closes.to_csv(Path(scratch, "basket.csv"), float_format="%.9g")
        study = hpo("run", spec, Path(scratch), "--workers", 1)
    test = study["result"]["test"]
    return {
        "edge": study["result"]["verdict"] == "edge",
        "doubts": study["result"]["doubts"],
        "score": test["score"],
        "timing": test["timing"],
        "alpha": test["alpha"],
        "kept_tilt": study["result"]["params"]["kept_tilt"],
        "momentum": test["baselines"]["momentum"],
        "reference": reference_sharpe(closes, TREND, test["start"][:10]) if planted else 0,
        "trials": sum(study["trials"].values()),
        "seeds": test["pooled_seeds"],
        "seconds": study["seconds"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=201)
    parser.add_argument("--save", type=Path, help="a file of results, to resume from")
    options, targets = parser.parse_args(), Targets()
    first, saved = options.first_seed, Saved(options.save)
    cases = [Case("planted", first + n) for n in range(10)]
    cases += [Case(TRENDLESS[n % 3], first + 100 + n) for n in range(40)]
    with ThreadPoolExecutor(machine.cores()) as pool:  # Each study has one core.
        results = list(pool.map(lambda case: saved.once(str(case), lambda: _study(case)), cases))
    planted, trendless = results[:10], results[10:]
    ours, rule = (
        statistics.fmean(each[key] / each["reference"] for each in planted)
        for key in ("score", "momentum")
    )
    claim = f"studies reach {ours:.0%} of the reference, and momentum {rule:.0%}"
    targets.check(ours >= 0.75 and ours > rule, claim)
    found, false = (sum(each["edge"] for each in part) for part in (planted, trendless))
    targets.check(found >= 7, f"{found} of {len(planted)} planted baskets say edge")
    targets.check(false <= 3, f"{false} of {len(trendless)} baskets with no trend say edge")
    targets.exit()


if __name__ == "__main__":
    main()
