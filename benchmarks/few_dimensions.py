"""`auto` beside stock Optuna where dimensions are few and scores exact: LCBench and BBOB.

Every method gets the same epochs or calls, our reruns included.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from benchmarks.common import SHARED, Targets, mean_interval, plus_minus
from benchmarks.optuna_peers import PEERS, Job, results, stock
from benchmarks.simulation import winner
from trials.common.contract import Epoch, Params
from trials.rl.work import Assignment

_RERUNS = 3  # One for each finalist shows that a function is exact.
_MLP = {
    "batch_size": {"low": 16, "high": 512, "log": True},
    "learning_rate": {"low": 1e-4, "high": 0.1, "log": True},
    "momentum": {"low": 0.1, "high": 0.99},
    "weight_decay": {"low": 1e-5, "high": 0.1},
    "num_layers": {"low": 1, "high": 5},
    "max_units": {"low": 64, "high": 1_024, "log": True},
    "max_dropout": {"low": 0.0, "high": 1.0},
}


@cache
def _surrogate() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(SHARED / "lcbench/model.onnx", options)


@dataclass
class LcBench:
    """YAHPO Gym's surrogate of an MLP's validation accuracy, epoch by epoch."""

    task: int
    space, epochs = _MLP, 52

    def curve(self, params: Params, _: object = None) -> list[float]:
        rows = [[epoch, *map(params.get, _MLP)] for epoch in range(1, self.epochs + 1)]
        tasks = np.full((self.epochs, 1), self.task, np.int32)
        inputs = {"x_cat": tasks, "x_cont": np.array(rows, np.float32)}
        return _surrogate().run(None, inputs)[0][:, 1].tolist()

    def budget(self, trainings: int) -> dict[str, int]:
        return {"time": trainings * self.epochs}


@dataclass
class Bbob:
    """The first instance of one of COCO's noiseless functions, negated."""

    task: int
    dimensions: int
    epochs = 1

    @property
    def space(self) -> dict[str, Any]:
        return {f"x{at}": {"low": -5.0, "high": 5.0} for at in range(self.dimensions)}

    @cached_property
    def _function(self) -> Any:
        import cocoex

        return cocoex.BareProblem("bbob", self.task, self.dimensions, 1)

    def curve(self, params: Params, _: object = None) -> list[float]:
        return [self._function.best_value() - self._function([*map(params.get, self.space)])]

    def budget(self, trainings: int) -> dict[str, int]:
        return {"trials": trainings - _RERUNS}


def problem_of(suite: str, task: int) -> LcBench | Bbob:
    return LcBench(task) if suite == "lcbench" else Bbob(task, int(suite.removeprefix("bbob")))


def score(job: Job) -> float:
    suite, task, method, trainings, seed = job
    problem = problem_of(suite, task)

    def trainer(work: Assignment) -> Iterator[Epoch]:
        return (Epoch(epoch=n, score=v) for n, v in enumerate(problem.curve(work.params), 1))

    terms = {"epochs": problem.epochs, "trainings": trainings, "seed": seed}
    if method == "auto":
        params = winner(trainer, problem.space, problem.budget(trainings), **terms)
    else:
        params = stock(method, problem.space, problem.curve, **terms)
    return problem.curve(params)[-1]


def compare(suite: str, options: argparse.Namespace, targets: Targets) -> None:
    seeds, curves = range(options.repeats), suite == "lcbench"
    tasks, whole = (range(1, 18), 50) if curves else (range(1, 24, 2), 100)
    peers = [(name, whole) for name in (PEERS if curves else ("tpe", "gp", "cmaes"))]
    methods = [("auto", whole), *peers, *[("auto", whole // 2)] * curves]
    jobs = [(suite, task, *m, seed) for seed in seeds for task in tasks for m in methods]
    table = defaultdict(list)
    for job, value in results(score, jobs, options.workers, options.save).items():
        table[job[2:4]].append(value)
    found = np.array([table[each] for each in methods]).reshape(len(methods), len(seeds), -1)
    # Each task is one observation, since repeats of a task say little about other tasks.
    ranks = rankdata(-found[: 1 + len(peers)], axis=0).mean(1)
    regrets = np.median((found.max((0, 1)) if curves else 0) - found, axis=(1, 2))
    for at, (name, trainings) in enumerate(methods):
        rank = f", mean rank {plus_minus(ranks[at])}" if at < len(ranks) else ""
        print(f"{suite}, {name} at {trainings}: median regret {regrets[at]:.3g}{rank}")
    for (name, _), theirs in zip(peers, ranks[1:], strict=True):
        gap, margin = mean_interval(ranks[0] - theirs)
        claim = f"{suite}: our rank less that of {name} is {gap:.2f} ± {margin:.2f}"
        targets.check(gap <= (0 if curves else margin), claim)
    if curves:
        holds = regrets[-1] <= regrets[1:-1].min()
        targets.check(holds, "with half the epochs, our median regret is no worse than any peer's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["lcbench", "bbob5", "bbob10"])
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--save", type=Path, help="a file of our results so far, to resume from")
    options, targets = parser.parse_args(), Targets()
    for suite in options.suites:
        compare(suite, options, targets)
    targets.exit()


if __name__ == "__main__":
    main()
