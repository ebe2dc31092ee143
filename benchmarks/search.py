"""Regret of `auto` on tables of real runs, beside random search and stock Optuna.

Every method may train for the same number of steps, reruns included.
"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, Targets, plus_minus
from benchmarks.optuna_peers import PEERS, Job, results, stock
from benchmarks.simulation import winner
from benchmarks.tables import Table, load_table

FULL_TRAININGS = 32


def random_search_regret(table: Table) -> float:
    """The mean over 20,000 searches, each of which picks the best of its whole trainings."""
    rng = np.random.default_rng(0)
    drawn = rng.choice(table.uniform_draws, (20_000, FULL_TRAININGS))
    finals = table.returns[drawn, rng.integers(table.returns.shape[1], size=drawn.shape), -1]
    picked = drawn[np.arange(len(drawn)), finals.argmax(1)]
    return float(table.quality.max() - table.quality[picked].mean())


def regret(paths: list[Path], job: Job) -> float:
    _, name, method, trainings, seed = job
    table = load_table(next(path for path in paths if path.name == name))
    terms = {"epochs": table.epochs, "trainings": trainings, "seed": seed}
    if method == "auto":
        budget = {"time": trainings * table.epochs}
        return table.regret(winner(table.trainer, table.space, budget, **terms))
    return table.regret(stock(method, table.space, table.curve, **terms))


def default_tables() -> list[Path]:
    return sorted(SHARED.glob("*-tables/*.csv.gz")) or sys.exit(
        f"There are no tables in {SHARED / 'dqn-tables'} or rl-tables. Name them, or set "
        "HPO_SHARED. docs/figures.md says where they are published."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="by default, all in $HPO_SHARED")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--peer-repeats", type=int, default=30)
    parser.add_argument("--workers", type=int)
    options, targets, ratios = parser.parse_args(), Targets(), defaultdict(list)
    paths = options.tables or default_tables()
    repeats = {"auto": options.repeats} | dict.fromkeys(PEERS, options.peer_repeats)
    jobs = [
        ("tables", path.name, method, FULL_TRAININGS, seed)
        for method, count in repeats.items()
        for seed in range(count)
        for path in paths
    ]
    found = results(partial(regret, paths), jobs, options.workers)
    for path in paths:
        random_regret = random_search_regret(load_table(path))
        print(f"{path.name}, random search: regret {random_regret:.1f}")
        for method in filter(repeats.get, repeats):
            own = [value for job, value in found.items() if job[1:3] == (path.name, method)]
            ratios[method].append(np.array(own) / random_regret)
            print(f"{path.name}, {method}: regret {plus_minus(own, 1)}")
        share = float(ratios["auto"][-1].mean())
        targets.check(share <= 0.7, f"{path.name}: auto has {share:.2f} of random search's regret")
    ours, *_ = draws = [_geometric_means(np.array(each)) for each in ratios.values()]
    for (method, shares), drawn in zip(ratios.items(), draws, strict=True):
        overall = np.mean(shares, axis=1).prod() ** (1 / len(shares))
        low, high = np.quantile(drawn, [0.025, 0.975])
        said = f"{method} has {overall:.3f} of random search's regret ({low:.2f} to {high:.2f})"
        targets.check(overall <= 0.35 if method == "auto" else np.mean(ours < drawn) > 0.975, said)
    targets.exit()


def _geometric_means(ratios: np.ndarray) -> np.ndarray:
    """Bootstraps the mean over tables, from ratios that are shaped [tables, repeats]."""
    tables, repeats = ratios.shape
    picks = np.random.default_rng(repeats).integers(repeats, size=(4_000, tables, repeats))
    return np.take_along_axis(ratios[None], picks, 2).mean(2).prod(1) ** (1 / tables)


if __name__ == "__main__":
    main()
