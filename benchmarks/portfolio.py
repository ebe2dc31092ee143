"""Chooses each agent's portfolio from the recorded runs, and judges the way it is chosen.

It is judged on each environment after being chosen on the others. `--write` stores the choice from
all of them, for studies to use.
"""

import argparse
import json
import math
import statistics
from itertools import combinations

import numpy as np

from benchmarks.common import Targets, mean_interval
from benchmarks.record import ENVIRONMENTS, Recorded, recorded
from trials.common.contract import Params
from trials.gym.problem import PORTFOLIOS

SIZE = 3
"""A five-minute study has time for some twenty trials, and most should be its own."""


def _merit(run: Recorded) -> float:
    """Is the mean of its best 40% of epochs, by which a study ranks trials too."""
    best = sorted(run.scores, reverse=True)[: math.ceil(0.4 * len(run.scores))]
    return math.nan if run.failure else statistics.fmean(best)


def qualities(agent: str) -> tuple[np.ndarray, list[Params]]:
    """Returns a table of [configurations, environments], and the changes of each configuration.

    In each environment the median configuration has 0, and so has any worse one. The best has 1.
    """
    runs, envs = recorded(agent), ENVIRONMENTS[agent]
    changes = dict(sorted({run.configuration: run.changes for run in runs}.items()))
    cells = [
        [[_merit(r) for r in runs if (r.configuration, r.env) == (number, env)] for env in envs]
        for number in changes
    ]
    whole = [at for at, row in enumerate(cells) if all(row)]
    table = np.array([[np.mean(cell) for cell in cells[at]] for at in whole])
    table = np.nan_to_num(table - np.nanmedian(table, 0)).clip(0)
    return table / table.max(0).clip(1e-9), [[*changes.values()][at] for at in whole]


def chosen(table: np.ndarray) -> list[int]:
    """Adds to the defaults, in turn, the configuration that most raises the best of those tried.

    Once none does, it takes the best on average.
    """
    picks = [0]
    for _ in range(SIZE):
        best, others = table[picks].max(0), [at for at in range(len(table)) if at not in picks]
        picks.append(
            max(others, key=lambda at: (np.maximum(best, table[at]).sum(), table[at].sum()))
        )
    return picks[1:]


def portfolios() -> dict[str, list[Params]]:
    tables = {agent: qualities(agent) for agent in ENVIRONMENTS}
    return {
        agent: [changes[at] for at in chosen(table)] for agent, (table, changes) in tables.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    options, targets, rows = parser.parse_args(), Targets(), []
    for agent, envs in ENVIRONMENTS.items():
        table, _ = qualities(agent)
        for at, env in enumerate(envs):
            held_out, others = table[:, at], np.delete(table, at, axis=1)
            drawn = np.mean([max(held_out[0], *each) for each in combinations(held_out[1:], SIZE)])
            rows.append((held_out[0], drawn, held_out[[0, *chosen(others)]].max()))
            print(
                f"{agent} on {env}: defaults, with draws, with the portfolio", np.round(rows[-1], 2)
            )
    defaults, drawn, ours = np.array(rows).T
    print(f"Means: {defaults.mean():.2f}, {drawn.mean():.2f}, {ours.mean():.2f}")
    gap, margin = mean_interval(ours - drawn)
    targets.check(gap > 0, f"the portfolio leads as many draws by {gap:.2f} ± {margin:.2f}")
    if options.write:
        PORTFOLIOS.write_text(json.dumps(portfolios(), indent=2) + "\n")
    targets.exit()


if __name__ == "__main__":
    main()
