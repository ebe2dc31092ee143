"""Do small studies say `edge` where one is planted, and `no_edge` where there is only noise?"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import Targets, hpo
from benchmarks.markets import write_bouncing_market, write_market

SMALL_STUDY = {
    "space": {
        "value_head": "scalar",
        "dueling_hidden_dim": 128,
        "use_ensemble": False,
        "learning_rate": {"low": 1e-4, "high": 5e-4},
    },
    "budget": {"trials": 10},
    "training": {"steps": 32_000, "steps_per_update": 16, "epochs": 8, "width": 64},
    "finalists": {"count": 2, "seeds": 2},
}


def study(seed: int, market: dict[str, float], **task: Any) -> tuple[bool, float, float]:
    """Whether it says `edge`, its test Sharpe, and that of the rule that knows the market."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write = write_bouncing_market if "tick" in market else write_market
        known = write(folder / "bars.csv", seed, **market)
        reference = known["test"] if known else 0.0
        spec = {"name": "small", "task": {"kind": "market", "data": "bars.csv", **task}}
        result = hpo("run", {**spec, **SMALL_STUDY, "search": {"seed": seed}}, folder)["result"]
    test = result["test"]
    print(
        f"{market}, seed {seed}: {result['verdict']}, search "
        f"{result['search_score']:.2f}, test {test['score']:.2f}, reference {reference:.2f}",
        flush=True,
    )
    return result["verdict"] == "edge", test["score"], reference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1)
    first, targets = parser.parse_args().first_seed, Targets()
    edges, scores, references = zip(
        *(study(first + n, {"phi": 0.2}) for n in range(5)), strict=True
    )
    share = statistics.fmean(scores) / statistics.fmean(references)
    targets.check(all(edges), f"{sum(edges)} of 5 planted markets say edge")
    targets.check(share >= 0.75, f"their mean test Sharpe is {share:.0%} of the reference")
    rising = study(first + 5, {"drift": 0.001})[0]
    targets.check(not rising, "a rising market says no_edge")
    bouncing = study(first + 6, {"tick": 0.25}, fee_bps=0, spread_bps=0)[0]
    targets.check(not bouncing, "a bounce between bid and ask says no_edge")
    false_edges = sum(study(first + 10 + n, {"phi": 0})[0] for n in range(10))
    targets.check(false_edges <= 2, f"{false_edges} of 10 noise markets say edge")
    targets.exit()


if __name__ == "__main__":
    main()
