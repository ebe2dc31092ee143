"""Does a warm start halve the trials on a related task, and do no harm on an unrelated one?

A task is a noisy bowl in six of the Rainbow space's dimensions. A related task moves its bottom a
little, as fresh bars would; an unrelated one puts it anywhere. A study's quality after n trials is
the true, noiseless level of the trial that it then holds to be its best.
"""

import argparse
import random
import statistics
from collections.abc import Iterator
from multiprocessing import Pool

import numpy as np

from benchmarks.common import RAINBOW, Targets, mean_interval, plus_minus
from benchmarks.simulation import Simulation
from hpo.analysis.ranking import result_rank
from trials.common.contract import Epoch, Params
from trials.rl.work import Assignment

TRIALS = 40
MATTER = ("learning_rate", "gamma", "tau", "batch_size", "n_steps", "entropy_coefficient")
DRIFT = 0.05


def level(params: Params, bottom: list[float]) -> float:
    places = (RAINBOW.by_name[name].share_of(params[name]) for name in MATTER)
    return -sum((place - best) ** 2 for place, best in zip(places, bottom, strict=True))


def study(bottom: list[float], seed: int, warm_start: str | None = None) -> Simulation:
    def trainer(trial: Assignment) -> Iterator[Epoch]:
        rng = random.Random(trial.seed)
        reached = level(trial.params, bottom) + rng.gauss(0, 0.05)
        return (Epoch(epoch=n, score=reached - 1 / n + rng.gauss(0, 0.03)) for n in range(1, 9))

    keys = {"budget": {"trials": TRIALS}, "search": {"seed": seed}, "finalists": {"count": 0}}
    return Simulation(trainer, warm_start=warm_start, **keys).run()


def quality(done: Simulation, bottom: list[float]) -> list[float]:
    scoring, trials, counts = done.study.plan.scoring, done.trials, range(1, TRIALS + 1)
    return [
        level(max(trials[:n], key=lambda t: result_rank(t, scoring)).params, bottom) for n in counts
    ]


def repeat(seed: int) -> list[list[float]]:
    """Quality by trial: cold and warm on the related task, then on the unrelated one."""
    rng = random.Random(seed)
    first, unrelated = ([rng.random() for _ in MATTER] for _ in range(2))
    related = [place + rng.gauss(0, DRIFT) for place in first]
    earlier = study(first, 2 * seed)
    return [
        quality(study(task, 2 * seed + 1, warm), task)
        for task in (related, unrelated)
        for warm in (None, earlier.name)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    options, targets = parser.parse_args(), Targets()
    with Pool() as pool:
        seeds = range(options.first_seed, options.first_seed + options.repeats)
        cold, warm, far_cold, far_warm = np.array(pool.map(repeat, seeds)).swapaxes(0, 1)
    reached = np.flatnonzero(warm.mean(0) >= cold[:, -1].mean())
    needed = int(reached[0]) + 1 if reached.size else TRIALS + 1
    ends = "cold ends at {}, warm at {}".format(
        *(plus_minus(q[:, -1].tolist()) for q in (cold, warm))
    )
    targets.check(needed <= TRIALS / 2, f"related: warm needs {needed} of {TRIALS} trials; {ends}")
    gains = (far_warm - far_cold)[:, -1].tolist()
    typical = statistics.fmean(far_cold[:, -1])
    targets.check(
        sum(mean_interval(gains)) >= 0,
        f"unrelated: warm less cold is {plus_minus(gains)}, from {typical:.2f}",
    )
    targets.exit()


if __name__ == "__main__":
    main()
