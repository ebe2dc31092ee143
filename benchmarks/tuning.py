"""Real studies of five minutes, beside stock Optuna or an earlier commit.

The two sides run at the same time with the same seed, each held to a core of its own. Both start
from the defaults and search the whole space. A score is the mean return of the study's policy on
100 episodes that no search saw. The first three tasks had no part in choosing the portfolios.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import Saved, Targets, check_out, hpo, mean_interval, plus_minus

TASKS = {
    "frozen-lake": ("FrozenLake8x8-v1", "rainbow"),
    "walker": ("BipedalWalker-v3", "ppo"),
    "taxi": ("Taxi-v4", "impala"),
    "acrobot": ("Acrobot-v1", "ppo"),
    "lunar-lander": ("LunarLander-v3", "impala"),
}
SECONDS = 300


def measure(task: str, seed: int, side: str, core: int) -> dict[str, Any]:
    os.sched_setaffinity(0, {core})  # It holds for this thread, and the processes that it starts.
    env, agent = TASKS[task]
    spec = {"name": task, "task": {"kind": "gym", "env": env}, "agent": agent}
    spec |= {"budget": {"time": SECONDS}, "search": {"seed": seed}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if side == "optuna":
            command = [sys.executable, "-m", "benchmarks.stock_optuna", json.dumps(spec), scratch]
            return json.loads(subprocess.check_output(command))
        source = {} if side == "ours" else {"source": check_out(side, folder / "source")}
        study = hpo("run", spec, folder, "--workers", 1, **source)
    result, trials = study["result"], sum(study["trials"].values())
    figures = {"score": result["test"]["score"], "trials": trials, "winner": result["trial"]}
    return figures | {"gain": result.get("tuning_gain")}


def both(task: str, seed: int, peer: str) -> dict[str, Any]:
    with ThreadPoolExecutor(2) as pool:
        ours, theirs = pool.map(
            partial(measure, task, seed), ("ours", peer), os.sched_getaffinity(0)
        )
    return {"score": ours["score"], "peer's": theirs["score"], "ours": ours, "theirs": theirs}


def judge(found: dict[str, list[dict[str, Any]]], targets: Targets) -> None:
    leads = []
    for task, runs in found.items():
        ours, theirs = scores = np.array([(run["score"], run["peer's"]) for run in runs]).T
        gains = sum(((run["ours"]["gain"] or {}).get("low") or 0) > 0 for run in runs)
        print(f"{task}: {gains} of {len(runs)} studies proved a gain over the defaults")
        gap, margin = mean_interval(ours - theirs)
        said = f"{task}: {plus_minus(ours)} against {plus_minus(theirs)}, {gap:+.2f} ± {margin:.2f}"
        targets.check(gap >= -margin, said)
        leads += [*(ours - theirs) / (np.ptp(scores) or 1)]
    gap, margin = mean_interval(leads)
    targets.check(gap > margin, f"as a share of each task's range, we lead by {plus_minus(leads)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS)[:3], help=", ".join(TASKS))
    parser.add_argument("--peer", default="optuna", help="or a commit")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--save", type=Path, help="a file of results so far, to resume from")
    options, targets = parser.parse_args(), Targets()
    saved, found = Saved(options.save), {task: [] for task in options.tasks}
    for seed in range(options.seeds):
        for task, runs in found.items():
            key = f"{task}, against {options.peer}, seed {seed}"
            runs.append(saved.once(key, partial(both, task, seed, options.peer)))
    judge(found, targets)
    targets.exit()


if __name__ == "__main__":
    main()
