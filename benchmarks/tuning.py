"""Does tuning beat the defaults, the released search and stock Optuna, on real tasks?

Every study starts from the plain defaults and searches the whole space. Each figure is a mean
return on the same 100 episodes, which no search saw. Name methods on the command line to run only
those. With `--cores 1`, a study has one worker and twice the time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import RELEASE, Saved, Targets, check_out, hpo

TASKS: dict[str, dict[str, Any]] = {
    "lunar-lander": {"task": {"kind": "gym", "env": "LunarLander-v3"}, "agent": "rainbow"},
    "acrobot": {"task": {"kind": "gym", "env": "Acrobot-v1"}, "agent": "ppo"},
    "cartpole": {
        "task": {"kind": "gym", "env": "CartPole-v1"},
        "agent": "rainbow",
        "training": {"steps": 10_000},
    },
}
MINUTES_ON_TWO_CORES = {"ours": 5, "release": 10, "optuna": 10, "longer": 20}
PEERS = ("release", "optuna")


def measure(task: str, method: str, seed: int, cores: int) -> dict[str, Any]:
    seconds = 120 * MINUTES_ON_TWO_CORES[method] / cores
    spec = {"name": task, **TASKS[task], "budget": {"time": seconds}, "search": {"seed": seed}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if method == "optuna":
            command = [sys.executable, "-m", "benchmarks.stock_optuna", json.dumps(spec), scratch]
            return json.loads(subprocess.check_output([*command, str(cores)])) | {"cores": cores}
        source = {"source": check_out(RELEASE, folder / "source")} if method == "release" else {}
        study = hpo("run", spec, folder, "--workers", cores, **source)
    result = study["result"]
    gain = {f"gain_{key}": value for key, value in (result.get("tuning_gain") or {}).items()}
    figures = {key: result["test"][key] for key in ("score", "low", "high")}
    trials = sum(study["trials"].values())
    return figures | gain | {"trials": trials, "cores": cores, "result": result}


def mean(runs: list[dict[str, Any]], key: str = "score") -> float:
    return statistics.fmean(run[key] for run in runs)


def margin(runs: list[dict[str, Any]]) -> float:
    """The half-width of the 90% interval of the runs' mean, from each run's own interval."""
    return sum(((run["high"] - run["low"]) / 2) ** 2 for run in runs) ** 0.5 / len(runs)


def judge(found: dict[tuple[str, str], list[dict[str, Any]]], targets: Targets) -> None:
    matched = []
    for task in TASKS:
        if not (ours := found.get((task, "ours"))):
            continue
        gains = ", ".join(f"{r['gain_score']:.1f} (from {r['gain_low']:.1f})" for r in ours)
        targets.check(all(r["gain_low"] > 0 for r in ours), f"{task}: gains of {gains}")
        alone = [run["result"]["trained_gain"] or {"low": 0} for run in ours]
        lows = ", ".join(f"{each['low']:.1f}" for each in alone)
        print(f"{task}: without the luck of the seeds, those intervals start from {lows}")
        peers = {peer: found[task, peer] for peer in PEERS if (task, peer) in found}
        if len(peers) == len(PEERS):
            gaps = [
                mean(ours) - mean(runs) + (margin(ours) ** 2 + margin(runs) ** 2) ** 0.5
                for runs in peers.values()
            ]
            matched.append(min(gaps) >= 0)
            theirs = ", ".join(f"{peer} {mean(runs):.1f}" for peer, runs in peers.items())
            print(f"{task}: ours {mean(ours):.1f}, {theirs}")
        if longer := found.get((task, "longer")):
            gap, width = mean(longer) - mean(ours), (margin(ours) ** 2 + margin(longer) ** 2) ** 0.5
            targets.check(gap > width, f"{task}: 20 minutes beat 5 by {gap:.1f} ± {width:.1f}")
    if matched:
        targets.check(sum(matched) >= 2, f"as good as both peers on {sum(matched)} tasks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(MINUTES_ON_TWO_CORES))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cores", type=int, choices=[1, 2], default=2)
    parser.add_argument("--save", type=Path, help="a file of results so far, to resume from")
    options, targets = parser.parse_args(), Targets()
    saved, found = Saved(options.save), {}
    for seed in options.seeds:
        for task in options.tasks:
            for method in options.methods:
                if method != "longer" or task == "lunar-lander":
                    run = partial(measure, task, method, seed, options.cores)
                    result = saved.once(f"{task}, {method}, seed {seed}", run)
                    found.setdefault((task, method), []).append(result)
    judge(found, targets)
    targets.exit()


if __name__ == "__main__":
    main()
