"""Do studies reach known results on Gymnasium tasks, within published step budgets?

A study's figure is the median, over its winner's fresh seeds, of the mean return on episodes that
search never saw. The two long tasks get three seeds of `hpo train`, scored on their last epoch so
that nothing is chosen on those episodes. It needs Box2D and MinAtar.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import Saved, Targets, hpo
from hpo.config.yaml_files import read_file
from hpo.schemas.limits import Limits

CORES = 2
SEEDS = (0, 1, 2)


class Row(NamedTuple):
    env: str
    agent: str
    steps: int
    least: float
    minutes: int = 0
    """It is a study's budget. With none, the defaults are trained as they are."""


ROWS = {
    "lunar-lander": Row("LunarLander-v3", "rainbow", 100_000, 200, minutes=8),
    "pendulum": Row("Pendulum-v1", "ppo", 100_000, -200, minutes=3),
    "taxi-rainbow": Row("Taxi-v4", "rainbow", 200_000, 7, minutes=8),
    "taxi-ppo": Row("Taxi-v4", "ppo", 200_000, 7, minutes=5),
    "lunar-lander-continuous": Row("LunarLanderContinuous-v3", "ppo", 1_000_000, 250),
    "breakout": Row("minatar_games:MinAtar/Breakout-v1", "rainbow", 1_000_000, 12),
}


_FOLDER = Path(__file__).with_name("narrowed")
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
NARROWED = {
    "acrobot": ("acrobot", {}, -80),
    "mountain-car": ("mountain_car", {}, -115),
    "cartpole-scalar": ("cartpole", {"space": {"value_head": "scalar"}}, 475),
    "cartpole-c51": ("cartpole", {"space": {"value_head": "c51"}}, 475),
    "cartpole-qr": ("cartpole", {"space": QUANTILES}, 475),
    "cartpole-ppo": ("cartpole", {"agent": "ppo", "training": {"steps": 100_000}}, 475),
    "cartpole-impala": ("cartpole", {"agent": "impala", "training": {"steps": 300_000}}, 475),
}


def narrowed(name: str) -> dict[str, Any]:
    file, changes, _ = NARROWED[name]
    return _study(read_file(_FOLDER / f"{file}.yaml", Limits()) | changes | {"name": name}, 1)


def study_file(name: str, row: Row, **task: Any) -> dict[str, Any]:
    task |= {"kind": "gym", "env": row.env, "cwd": str(Path(__file__).parent)}
    return {"name": name, "task": task, "agent": row.agent, "training": {"steps": row.steps}}


def tuned(name: str, row: Row) -> dict[str, Any]:
    return _study(study_file(name, row) | {"budget": {"time": f"{row.minutes}m"}}, CORES)


def _study(spec: dict[str, Any], workers: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        study = hpo("run", spec, Path(scratch), "--workers", workers)
    result = study["result"]
    return {
        "returns": [round(each, 2) for each in result["test"]["seeds"]],
        "trials": sum(study["trials"].values()),
        "winner": result["trial"],
        "minutes": study["seconds"] / 60,
        "params": result["params"],
    }


def trained(name: str, row: Row, seed: int) -> dict[str, Any]:
    spec = study_file(name, row, eval_episodes=50) | {"score": "last", "search": {"seed": seed}}
    with tempfile.TemporaryDirectory() as scratch:
        found = hpo("train", spec, Path(scratch))
    return {"returns": [round(found["score"], 2)], "minutes": found["seconds"] / 60}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Some of: {', '.join(ROWS | NARROWED)}")
    parser.add_argument("--save", type=Path, help="Keeps results here, and resumes from them")
    options, targets = parser.parse_args(), Targets()
    saved, names = Saved(options.save), options.names or ROWS | NARROWED
    for name in (each for each in names if each in NARROWED):
        returns, least = saved.once(name, partial(narrowed, name))["returns"], NARROWED[name][2]
        median = statistics.median(returns)
        targets.check(median >= least and len(returns) == 5, f"{name}: {median} against {least}")
    rows = {name: ROWS[name] for name in names if name in ROWS}
    runs = {
        name: [saved.once(name, partial(tuned, name, row))]
        for name, row in rows.items()
        if row.minutes
    }
    with ThreadPoolExecutor(CORES) as pool:
        started = [
            (name, pool.submit(saved.once, f"{name} {seed}", partial(trained, name, row, seed)))
            for name, row in reversed(rows.items())
            for seed in SEEDS * (not row.minutes)
        ]
    for name, future in started:
        runs.setdefault(name, []).append(future.result())
    for name, row in rows.items():
        returns = [each for run in runs[name] for each in run["returns"]]
        median = statistics.median(returns)
        targets.check(median >= row.least, f"{name}: {median:.1f} against {row.least} {returns}")
    targets.exit()


if __name__ == "__main__":
    main()
