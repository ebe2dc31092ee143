"""What does a walk-forward study earn on 84 real futures? This is a test, and has no target.

FOLDER holds `futures.csv`, a date and a column of closes for each, and `fees.json`. They are not in
this repository; docs/figures.md says where they come from.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.common import Saved, hpo, hpo_json
from hpo.service.context import Context
from hpo.service.planning import draft_study
from trials.market.data.basket import Basket
from trials.market.evaluation.portfolio import Portfolio, simple_rules
from trials.maths.verdict import judge

SEEDS = (0, 1, 2)


def _task(data: Path) -> dict[str, Any]:
    return {
        "kind": "market",
        "data": str(data / "futures.csv"),
        "symbols": "all",
        "fee_bps": json.loads((data / "fees.json").read_text()),
        "spread_bps": 0,
        "tick_size": 0,
        "split": {"validation": "1998-01-01", "test": "2005-01-01"},
        "refit": "5y",
    }


def _rules(data: Path, folder: Path) -> pd.DataFrame:
    """Returns the simple rules' returns on the test's dates, with half of each of the best two."""
    draft = draft_study({"name": "rules", "task": _task(data)}, Context(folder), folder)
    draft.write_inputs(folder, test=True)
    task = draft.plan.task
    basket = Basket.load(task.inputs(folder, test=True)["bars"])
    start = int(basket.calendar.time[task.test_start])
    found = simple_rules(
        Portfolio(basket.since(start, task.config.lead), task.config), basket, start
    )
    rules = pd.DataFrame({name: books.net for name, books in found.items()})
    return rules.assign(half_of_each=rules[["scaled_long", "momentum"]].mean(axis=1))


def _study(data: Path, folder: Path, seed: int) -> dict[str, Any]:
    name = f"futures-{seed}"
    spec = {"name": name, "task": _task(data), "budget": {"time": "15m"}, "search": {"seed": seed}}
    study = hpo("run", spec, folder, "--workers", 2)
    hpo_json(folder, "report", name, "--rows", folder / f"{name}.csv")
    result = study["result"]
    shown = (
        "score",
        "low",
        "high",
        "timing",
        "timing_low",
        "timing_high",
        "alpha",
        "alpha_low",
        "alpha_high",
    )
    return {
        "verdict": result["verdict"],
        **{key: result["test"][key] for key in shown},
        "trials": sum(study["trials"].values()),
        "seconds": study["seconds"],
        "study": study,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the studies")
    options = parser.parse_args()
    data, folder = options.folder.resolve(), options.keep.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    saved = Saved(folder / "results.jsonl")
    runs = [saved.once(f"seed {s}", lambda s=s: _study(data, folder, s)) for s in SEEDS]
    print(f"The mean Sharpe is {statistics.fmean(run['score'] for run in runs):.2f}.")
    yearly = runs[0]["study"]["data"]["bars_per_year"]
    for name, column in _rules(data, folder).items():
        net = column.to_numpy()
        found = judge(net=net, passive=0 * net, long=0 * net, bars_per_year=yearly, seed=0).net
        print(f"{name}: {found.score:.2f} ({found.low:.2f} to {found.high:.2f})")


if __name__ == "__main__":
    main()
