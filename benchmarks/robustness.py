"""How many configurations from the whole space survive 200 updates on the planted market?"""

import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.common import Targets, hpo, hpo_json

TRIALS = 100


def main() -> None:
    spec = {
        "name": "robustness",
        "task": {"kind": "market", "dataset": "planted"},
        "budget": {"trials": TRIALS},
        "training": {"steps": 1_840, "epochs": 2},  # 200 updates, after the random steps.
        "search": {"sampler": "random", "pruner": "none"},
        "finalists": {"count": 0},
    }
    with tempfile.TemporaryDirectory() as scratch:
        hpo("run", spec, Path(scratch))
        trials = hpo_json(Path(scratch), "trials", "robustness")
    print(
        Counter((trial["params"]["value_head"], trial["reason"] or "complete") for trial in trials)
    )
    healthy, targets = sum(trial["state"] != "failed" for trial in trials), Targets()
    targets.check(healthy >= 0.95 * TRIALS, f"{healthy} of {len(trials)} trials did not fail")
    targets.exit()


if __name__ == "__main__":
    main()
