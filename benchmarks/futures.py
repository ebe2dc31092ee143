"""What does a walk-forward study earn on 84 real futures? This is a test, and has no target.

FOLDER holds `futures.csv`, a date and a column of closes for each, and `fees.json`. They are not in
this repository; docs/figures.md says where they come from.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from benchmarks.common import Saved, hpo, hpo_json

SEEDS = (0, 1, 2)


def _study(data: Path, folder: Path, seed: int) -> dict[str, Any]:
    task = {
        "kind": "market",
        "data": str(data / "futures.csv"),
        "symbols": "all",
        "fee_bps": json.loads((data / "fees.json").read_text()),
        "spread_bps": 0,
        "tick_size": 0,
        "split": {"validation": "1998-01-01", "test": "2005-01-01"},
        "refit": "5y",
    }
    name = f"futures-{seed}"
    spec = {"name": name, "task": task, "budget": {"time": "15m"}, "search": {"seed": seed}}
    study = hpo("run", spec, folder, "--workers", 2)
    hpo_json(folder, "report", name, "--rows", folder / f"{name}.csv")
    result = study["result"]
    shown = ("score", "low", "high", "timing", "timing_low", "timing_high")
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
    rules = runs[0]["study"]["result"]["test"]["baselines"]
    print(f"The mean Sharpe is {statistics.fmean(run['score'] for run in runs):.2f}.")
    print(", ".join(f"{name} {score:.2f}" for name, score in rules.items()))


if __name__ == "__main__":
    main()
