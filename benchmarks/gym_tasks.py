"""Do small, narrowed studies reach known results, within RL Baselines3 Zoo's step budgets?

Each figure is the median, over the winner's 5 fresh seeds, of the mean return on episodes that
search never saw. Name tasks on the command line to run only those.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.common import Targets, hpo
from hpo.config.yaml_files import read_file
from hpo.schemas.limits import Limits

NARROWED = Path(__file__).with_name("narrowed")
# A quantile moves by a bounded step, so it needs a high rate to reach values near 100.
QUANTILES = {
    "value_head": "qr",
    "learning_rate": {"low": 1e-3, "high": 3e-3, "default": 2.3e-3},
    "gamma": 0.99,
    "curiosity_weight": 0,
    "num_quantiles": 16,
    "dueling_hidden_dim": 64,
    "use_ensemble": False,
    "encoder": "mlp",
}
# For each: its file, what it changes there, and the return to reach.
STUDIES = {
    "acrobot": ("acrobot", {}, -80),
    "mountain-car": ("mountain_car", {}, -115),
    "cartpole-scalar": ("cartpole", {"space": {"value_head": "scalar"}}, 475),
    "cartpole-c51": ("cartpole", {"space": {"value_head": "c51"}}, 475),
    "cartpole-qr": ("cartpole", {"space": QUANTILES}, 475),
    "cartpole-ppo": ("cartpole", {"agent": "ppo", "training": {"steps": 100_000}}, 475),
    "cartpole-impala": ("cartpole", {"agent": "impala", "training": {"steps": 300_000}}, 475),
}


def main() -> None:
    targets = Targets()
    for name in sys.argv[1:] or STUDIES:
        file, changes, least = STUDIES[name]
        spec = read_file(NARROWED / f"{file}.yaml", Limits()) | changes | {"name": name}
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
