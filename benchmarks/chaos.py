"""Two services on Postgres under 300 blows, against the same studies on a quiet night."""

import argparse
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.support.chaos import BLOWS, run_chaos
from tests.support.markets import frame
from tests.support.postgres import Postgres
from tests.support.product import TINY_MARKET, Workspace, market_study, toy_study, trainer

# It outlasts a lease, so that a frozen controller's studies are taken over.
_LONGEST_STALL = 14


def _studies(trials: int) -> list[dict[str, Any]]:
    command = {"kind": "command", "command": trainer("careful", 0.1)}
    own = {"training": {"epochs": 6}, "finalists": TINY_MARKET["finalists"]}
    built_in = {"budget": {"trials": trials}, "training": TINY_MARKET["training"] | {"epochs": 6}}
    return [
        study | {"search": {"seed": seed}}
        for seed in range(3)
        for study in (
            toy_study(f"command-{seed}", command, trials, **own),
            market_study(f"built-in-{seed}", **built_in),
        )
    ]


def _progress(landed: Counter[str]) -> None:
    if landed.total() % 20 == 0:
        print(f"{landed.total()} blows", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blows", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    blows = [BLOWS[number % len(BLOWS)] for number in range(options.blows)]
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Postgres()) as postgres,
        closing(Workspace(Path(scratch), postgres.new_database())) as workspace,
    ):
        frame().to_csv(workspace.folder / "bars.csv", index=False)
        workspace.configure(limits={"wait_seconds": 4})
        landed, trials = run_chaos(
            workspace,
            postgres,
            _studies(max(10, options.blows // 2)),
            blows,
            longest=_LONGEST_STALL,
            seed=options.seed,
            on_blow=_progress,
        )
    print(f"{landed.total()} blows landed: {dict(sorted(landed.items()))}")
    print(f"met: all {len(trials)} trials, the results and the policies equal the quiet night's,")
    print("and no process or file is left behind")


if __name__ == "__main__":
    main()
