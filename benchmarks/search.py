"""Regret of `auto` on tables of real runs, beside random search and stock Optuna.

Every method may train for the same number of steps, reruns included.
"""

import argparse
import statistics
import sys
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, Targets, mean_interval, plus_minus
from benchmarks.optuna_peers import PEERS, stock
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


def regret(path: Path, method: str, seed: int) -> float:
    table = load_table(path)
    terms = {"epochs": table.epochs, "trainings": FULL_TRAININGS, "seed": seed}
    if method == "auto":
        budget = {"time": FULL_TRAININGS * table.epochs}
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
    parser.add_argument("--peers", action="store_true", help="also run stock Optuna, which is slow")
    options, targets, ratios = parser.parse_args(), Targets(), []
    with Pool() as pool:
        for path in options.tables or default_tables():
            found, random_regret = {}, random_search_regret(load_table(path))
            for method in ("auto", *PEERS * options.peers):
                jobs = [(path, method, seed) for seed in range(options.repeats)]
                found[method] = pool.starmap(regret, jobs)
                print(f"{path.name}, {method}: regret {plus_minus(found[method], 1)}", flush=True)
            ratios.append(statistics.fmean(found["auto"]) / random_regret)
            claim = f"auto has {ratios[-1]:.2f}x the regret of random search, {random_regret:.1f}"
            targets.check(ratios[-1] <= 0.7, claim)
            for peer in PEERS * options.peers:
                gaps = [a - b for a, b in zip(found["auto"], found[peer], strict=True)]
                gap, margin = mean_interval(gaps)
                targets.check(gap <= margin, f"auto less {peer}: {plus_minus(gaps, 1)}")
    overall = statistics.geometric_mean(ratios)
    targets.check(overall <= 0.4, f"the geometric mean of those ratios is {overall:.3f}")
    targets.exit()


if __name__ == "__main__":
    main()
