"""Regret of `auto` on tables of real runs, beside random search and stock Optuna.

Every method may train for the same number of steps, reruns included.
"""

import argparse
import os
import random
import statistics
import sys
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import optuna

from benchmarks.common import Targets, mean_interval, plus_minus
from benchmarks.simulation import Simulation
from benchmarks.tables import Table, load_table
from trials.common.contract import Params

FULL_TRAININGS = 32
PEERS = ("tpe + median", "tpe + hyperband")


def ours(table: Table, seed: int) -> Params:
    simulation = Simulation(
        table.trainer,
        resumes=True,
        agent="none",
        space=table.space,
        budget={"time": FULL_TRAININGS * table.epochs},
        score="last",
        training={"epochs": table.epochs},
        search={"seed": seed},
    ).run()
    assert simulation.epochs <= FULL_TRAININGS * table.epochs
    return simulation.result.params


def _suggest(trial: optuna.Trial, table: Table) -> Params:
    params: Params = {}
    for name, entry in table.space.items():
        if any(params[parent] not in held for parent, held in entry.get("active_when", {}).items()):
            continue
        if "choices" in entry:
            params[name] = trial.suggest_categorical(name, entry["choices"])
        else:
            suggest = trial.suggest_int if isinstance(entry["low"], int) else trial.suggest_float
            params[name] = suggest(name, entry["low"], entry["high"], log=entry.get("log", False))
    return params


def stock(table: Table, seed: int, method: str) -> Params:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = {
        "tpe + median": optuna.pruners.MedianPruner(),
        "tpe + hyperband": optuna.pruners.HyperbandPruner(max_resource=table.epochs),
    }[method]
    sampler = optuna.samplers.TPESampler
    study = optuna.create_study(
        study_name=f"repeat-{seed}", direction="maximize", sampler=sampler(seed=seed), pruner=pruner
    )
    rng, left = random.Random(seed), FULL_TRAININGS * table.epochs

    def objective(trial: optuna.Trial) -> float:
        nonlocal left
        curve = table.curve(_suggest(trial, table), rng)
        for epoch, score in enumerate(curve, start=1):
            left -= 1
            trial.report(score, epoch)
            if not left:
                study.stop()
            if epoch < len(curve) and (not left or trial.should_prune()):
                raise optuna.TrialPruned
        return curve[-1]

    study.optimize(objective)
    return study.best_params


def random_search_regret(table: Table) -> float:
    """The mean over 20,000 searches, each of which picks the best of its whole trainings."""
    rng = np.random.default_rng(0)
    drawn = rng.choice(table.uniform_draws, (20_000, FULL_TRAININGS))
    finals = table.returns[drawn, rng.integers(table.returns.shape[1], size=drawn.shape), -1]
    picked = drawn[np.arange(len(drawn)), finals.argmax(1)]
    return float(table.quality.max() - table.quality[picked].mean())


def regret(path: Path, method: str, seed: int) -> float:
    table = load_table(path)
    return table.regret(ours(table, seed) if method == "auto" else stock(table, seed, method))


def default_tables() -> list[Path]:
    folder = Path(os.environ.get("HPO_SHARED", Path(__file__).resolve().parents[2] / "shared"))
    return sorted(folder.glob("*-tables/*.csv.gz")) or sys.exit(
        f"There are no tables in {folder / 'dqn-tables'} or rl-tables. Name them, or set "
        "HPO_SHARED. docs/figures.md says where they are published."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="by default, all in $HPO_SHARED")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--tpe", action="store_true", help="also run Optuna's TPE, which is slow")
    options, targets, ratios = parser.parse_args(), Targets(), []
    with Pool() as pool:
        for path in options.tables or default_tables():
            found, random_regret = {}, random_search_regret(load_table(path))
            for method in ("auto", *PEERS * options.tpe):
                jobs = [(path, method, seed) for seed in range(options.repeats)]
                found[method] = pool.starmap(regret, jobs)
                print(f"{path.name}, {method}: regret {plus_minus(found[method], 1)}", flush=True)
            ratios.append(statistics.fmean(found["auto"]) / random_regret)
            claim = f"auto has {ratios[-1]:.2f}x the regret of random search, {random_regret:.1f}"
            targets.check(ratios[-1] <= 0.7, claim)
            for peer in PEERS * options.tpe:
                gaps = [a - b for a, b in zip(found["auto"], found[peer], strict=True)]
                gap, margin = mean_interval(gaps)
                targets.check(gap <= margin, f"auto less {peer}: {plus_minus(gaps, 1)}")
    overall = statistics.geometric_mean(ratios)
    targets.check(overall <= 0.4, f"the geometric mean of those ratios is {overall:.3f}")
    targets.exit()


if __name__ == "__main__":
    main()
