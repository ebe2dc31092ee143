"""Do the example studies reach known results, within RL Baselines3 Zoo's step budgets?

Each figure is the median, over the winner's 5 fresh seeds, of the mean return on episodes that
search never saw. Name tasks on the command line to run only those.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.common import EXAMPLES, Targets, hpo
from hpo.domain.limits import Limits
from hpo.domain.yaml_files import read_file

# For each: its example, what it changes there, and the return to reach.
STUDIES = {
    "acrobot": ("acrobot", {}, -80),
    "mountain-car": ("mountain_car", {}, -115),
    **{
        f"cartpole-{head}": ("cartpole", {"space": {"value_head": head}}, 475)
        for head in ("scalar", "c51", "qr")
    },
    "cartpole-ppo": ("cartpole", {"agent": "ppo", "training": {"steps": 100_000}}, 475),
    "cartpole-impala": ("cartpole", {"agent": "impala", "training": {"steps": 300_000}}, 475),
}


def main() -> None:
    targets = Targets()
    for name in sys.argv[1:] or STUDIES:
        example, changes, least = STUDIES[name]
        spec = read_file(EXAMPLES / f"{example}.yaml", Limits()) | changes | {"name": name}
        with tempfile.TemporaryDirectory() as scratch:
            study = hpo("run", spec, Path(scratch), "--workers", 1)
        result = study["result"]
        seeds = result["test"]["seeds"]
        median, each = statistics.median(seeds), ", ".join(f"{seed:.1f}" for seed in seeds)
        targets.check(
            median >= least and len(seeds) == 5,
            f"{name}: {median:.1f} against {least} ({each}), from trial {result['trial']}, "
            f"in {study['seconds'] / 60:.1f} minutes",
        )
        print(f"  {result['params']}", flush=True)
    targets.exit()


if __name__ == "__main__":
    main()
