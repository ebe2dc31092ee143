"""Do the defaults learn a planted edge with each value head, and with each agent?"""

import statistics
import tempfile
from pathlib import Path

from benchmarks.common import Targets, hpo
from benchmarks.markets import write_market

SEEDS = (1, 2, 3)
LEARNERS = {
    **{head: {"space": {"value_head": head}} for head in ("scalar", "c51", "qr")},
    **{agent: {"agent": agent} for agent in ("ppo", "impala")},
}


def main() -> None:
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        references = {seed: write_market(folder / f"{seed}.csv", seed, phi=0.2) for seed in SEEDS}
        for head, keys in LEARNERS.items():
            shares, seconds = [], []
            for seed, reference in references.items():
                task = {"kind": "market", "data": f"{seed}.csv"}
                trained = hpo("train", {"name": head, "task": task, **keys}, folder)
                shares.append(trained["score"] / reference["validation"])
                seconds.append(trained["seconds"])
            mean, each = statistics.fmean(shares), ", ".join(f"{share:.0%}" for share in shares)
            took = f"{statistics.fmean(seconds):.0f} s a trial"
            targets.check(mean >= 0.65, f"{head}: {mean:.0%} of the reference ({each}), {took}")
    targets.exit()


if __name__ == "__main__":
    main()
