"""With two objectives, does pruning buy a better front than Optuna's samplers find without it?

The problems are ZDT1 and ZDT2 (Zitzler, Deb and Thiele 2000) in six dimensions, moved so that
their optimum lies elsewhere in each repeat. The second objective is reached along a noisy learning
curve. A seventh dimension sets its speed, and the fast learners end worse, so early scores mislead.
Every method gets the same epochs. The figure is the hypervolume of the true values of its front.
"""

import argparse
import math
import random
from collections.abc import Iterator, Mapping
from multiprocessing import Pool

import optuna

from benchmarks.common import Targets, mean_interval, plus_minus
from benchmarks.simulation import Simulation
from trials.common.contract import Epoch
from trials.rl.work import Assignment

EPOCHS, REFERENCE = 20, (1.1, 4.0)
NAMES = ["size", "speed", *"abcde"]
SHAPES = {"ZDT1": 0.5, "ZDT2": 2.0}
OURS = {"ours": True, "ours, with a trainer that cannot resume": False}
PEERS = {
    "NSGA-II": lambda seed: optuna.samplers.NSGAIISampler(seed=seed),
    "NSGA-II, population 10": lambda seed: optuna.samplers.NSGAIISampler(
        population_size=10, seed=seed
    ),
    "TPE": lambda seed: optuna.samplers.TPESampler(seed=seed),
}


class Problem:
    def __init__(self, shape: str, seed: int) -> None:
        rng = random.Random(f"optimum {seed}")
        self._power, self._optimum = SHAPES[shape], {name: rng.random() for name in NAMES[2:]}

    def level(self, params: Mapping[str, float], epoch: int = EPOCHS) -> tuple[float, float]:
        distance = 1 + 9 * sum(abs(params[k] - at) for k, at in self._optimum.items()) / 5
        error = distance * (1 - (params["size"] / distance) ** self._power) + 0.3 * params["speed"]
        return params["size"], error + 3 * math.exp(-(3 + 9 * params["speed"]) * epoch / EPOCHS)

    def curve(self, params: Mapping[str, float], seed: int) -> list[tuple[float, float]]:
        rng = random.Random(seed)
        luck = rng.gauss(0, 0.05)
        levels = (self.level(params, epoch) for epoch in range(1, EPOCHS + 1))
        return [(size, error + luck + rng.gauss(0, 0.1)) for size, error in levels]


def hypervolume(points: list[tuple[float, float]]) -> float:
    volume, ceiling = 0.0, REFERENCE[1]
    for first, second in sorted(points):
        if second < ceiling:
            volume, ceiling = volume + (REFERENCE[0] - first) * (ceiling - second), second
    return volume


def our_front(problem: Problem, trainings: int, seed: int, resumes: bool) -> list[dict]:
    def trainer(trial: Assignment) -> Iterator[Epoch]:
        for epoch, (size, error) in enumerate(problem.curve(trial.params, trial.seed), start=1):
            yield trial.objectives.epoch(epoch, {"error": error, "size": size})

    done = Simulation(
        trainer,
        resumes=resumes,
        agent="none",
        space={name: {"low": 0.0, "high": 1.0} for name in NAMES},
        objectives={"error": "minimize", "size": "minimize"},
        budget={"time": trainings * EPOCHS},
        training={"epochs": EPOCHS},
        finalists={"count": 0},
        search={"seed": seed},
        score="last",
    ).run()
    trials = done.trials
    return [trials[number].params for number in done.study.progress.front]


def peer_front(problem: Problem, trainings: int, seed: int, peer: str) -> list[dict]:
    def objective(trial: optuna.Trial) -> tuple[float, float]:
        params = {name: trial.suggest_float(name, 0, 1) for name in NAMES}
        return problem.curve(params, seed * 100_003 + trial.number)[-1]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(directions=["minimize"] * 2, sampler=PEERS[peer](seed))
    study.optimize(objective, n_trials=trainings)
    return [trial.params for trial in study.best_trials]


def measure(method: str, shape: str, trainings: int, seed: int) -> float:
    problem = Problem(shape, seed)
    if method in OURS:
        front = our_front(problem, trainings, seed, OURS[method])
    else:
        front = peer_front(problem, trainings, seed, method)
    return hypervolume([problem.level(params) for params in front])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--trainings", type=int, nargs="+", default=[30, 100])
    options, targets = parser.parse_args(), Targets()
    with Pool() as pool:
        for shape, trainings in ((s, t) for s in SHAPES for t in options.trainings):
            found = {}
            for method in (*OURS, *PEERS):
                runs = [(method, shape, trainings, seed) for seed in range(options.repeats)]
                found[method] = pool.starmap(measure, runs)
                print(f"{shape}, {trainings} trainings, {method}: {plus_minus(found[method])}")
            for peer in PEERS:
                gaps = [a - b for a, b in zip(found["ours"], found[peer], strict=True)]
                lead, margin = mean_interval(gaps)
                targets.check(lead > margin, f"ours beats {peer} by {plus_minus(gaps)}")
    targets.exit()


if __name__ == "__main__":
    main()
