"""Do the plain defaults learn masks, continuous actions and images, within published budgets?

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


def study_file(name: str, row: Row, **task: Any) -> dict[str, Any]:
    task |= {"kind": "gym", "env": row.env, "cwd": str(Path(__file__).parent)}
    return {"name": name, "task": task, "agent": row.agent, "training": {"steps": row.steps}}


def tuned(name: str, row: Row) -> dict[str, Any]:
    spec = study_file(name, row) | {"budget": {"time": f"{row.minutes}m"}}
    with tempfile.TemporaryDirectory() as scratch:
        study = hpo("run", spec, Path(scratch), "--workers", CORES)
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
    parser.add_argument("names", nargs="*", help=f"Some of: {', '.join(ROWS)}")
    parser.add_argument("--save", type=Path, help="Keeps results here, and resumes from them")
    options, targets = parser.parse_args(), Targets()
    saved, rows = Saved(options.save), {name: ROWS[name] for name in options.names or ROWS}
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
