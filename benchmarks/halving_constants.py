"""Do the search's main constants hold on a table that had no say in them?

They are the share that a rung keeps, the race's share of the budget and its entrants. Repeats of
the real search are too slow and noisy to compare settings, so this is a plain, vectorised form of
it: random starts, rungs that fill before they are judged, and a race. For each table, it picks the
setting that does best on the others.
"""

import itertools
import math
import statistics

import numpy as np

from benchmarks.search import FULL_TRAININGS, default_tables, random_search_regret
from benchmarks.tables import Table, load_table

REPEATS = 4_000
RUNGS = (1, 3, 6, 10)
SETTINGS = list(itertools.product((0.35, 0.45, 0.55, 0.65), (0.2, 0.3, 0.4), (3, 4, 6)))
OURS = (0.55, 0.3, 4)


def _standing(curves: np.ndarray, epoch: int) -> np.ndarray:
    return curves[..., epoch - math.ceil(0.4 * epoch) : epoch].mean(-1)


def regret(table: Table, kept: float, race_share: float, entrants: int) -> float:
    rng, each = np.random.default_rng(1), np.arange(REPEATS)
    reruns, lengths = round(race_share * FULL_TRAININGS), np.diff([0, *RUNGS])

    def train(configurations: np.ndarray) -> np.ndarray:
        seeds = rng.integers(table.returns.shape[1], size=configurations.shape)
        return table.returns[configurations, seeds]

    def merit(configurations: np.ndarray) -> np.ndarray:
        curves = train(configurations)
        return (curves[..., -1] + _standing(curves, RUNGS[-1])) / 2

    shares = kept ** np.arange(len(RUNGS))
    counts = ((FULL_TRAININGS - reruns) * RUNGS[-1] / (lengths @ shares) * shares).astype(int)
    alive = rng.choice(table.uniform_draws, (REPEATS, counts[0]))
    curves = train(alive)
    for epoch, count in zip(RUNGS, [*counts[1:], entrants], strict=True):
        best = np.argsort(-_standing(curves, epoch))[:, :count]
        alive, curves = alive[each[:, None], best], curves[each[:, None], best]
    totals, seeds = merit(alive), np.ones(alive.shape)
    field, spread = totals.mean(1, keepdims=True), totals.std(1, keepdims=True)
    for _ in range(reruns - alive.shape[1]):
        hopeful = ((totals + field) / (seeds + 1) + spread / np.sqrt(seeds + 1)).argmax(1)
        totals[each, hopeful] += merit(alive[each, hopeful])
        seeds[each, hopeful] += 1
    winners = alive[each, ((totals + field) / (seeds + 1)).argmax(1)]
    return float(table.quality.max() - table.quality[winners].mean())


def main() -> None:
    paths = default_tables()
    tables = [load_table(path) for path in paths]
    ratios = np.array([[regret(table, *setting) for table in tables] for setting in SETTINGS])
    ratios /= [random_search_regret(table) for table in tables]
    ours, held_out = ratios[SETTINGS.index(OURS)], []
    for at, path in enumerate(paths):
        chosen = np.log(np.delete(ratios, at, axis=1)).mean(1).argmin()
        held_out.append(ratios[chosen, at])
        print(
            f"{path.name}: the others choose {SETTINGS[chosen]}, which has {held_out[-1]:.2f}x the "
            f"regret of random search here; {OURS} has {ours[at]:.2f}x"
        )
    means = map(statistics.geometric_mean, (held_out, ours))
    print("Geometric means: {:.3f} held out, and {:.3f} for ours".format(*means))


if __name__ == "__main__":
    main()
