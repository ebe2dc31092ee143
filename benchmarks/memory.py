"""The estimate by which trials are packed on a GPU, beside the peak of their tensors.

Configurations are drawn from the whole of each default space. Each has its study's full buffers,
and runs on the tests' simulated GPU until every step is captured and one validation is played.
That leaves out what only a real GPU shows: its context, and the libraries' workspaces.
"""

import argparse
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.common import EXAMPLES, Saved, Targets
from hpo.service.context import Context
from hpo.service.planning import draft_study
from hpo.service.train_once import first_assignment
from tests.support.environments import HABITS
from tests.support.memory import estimate_and_peak
from trials.rl.runtime import tune_process

_MARKET = {"kind": "market", "dataset": "planted"}
_BASKET = {"kind": "market", "dataset": "planted-basket"}
_CARTPOLE = {"kind": "gym", "env": "CartPole-v1"}
_GOALS = {"kind": "gym", "env": "bit_flip:BitFlip-v0"}
_IMAGES = {"kind": "gym", "env": "habits:Lamp-v0", "kwargs": {"shape": [40, 40, 4]}}
STUDIES = [
    *[("rainbow", task) for task in (_MARKET, _MARKET, _CARTPOLE, _BASKET, _GOALS, _IMAGES)],
    ("ppo", _MARKET),
    ("ppo", _IMAGES),
    ("impala", _MARKET),
    ("impala", _CARTPOLE),
]


def measure(number: int, rng: Random, folder: Path) -> dict[str, Any]:
    agent, task = STUDIES[number % len(STUDIES)]
    draft = draft_study({"name": "memory", "agent": agent, "task": task}, Context(folder), folder)
    space, work = draft.plan.space, first_assignment(draft, Path(tempfile.mkdtemp(dir=folder)))
    params = space.configure({each.name: each.value_at(rng.random()) for each in space.dimensions})
    estimate, peak, _ = estimate_and_peak(work.model_copy(update={"params": params}))
    return {
        "study": f"{agent} on {[*task.values()][1]}",
        "MB": peak / 1e6,
        "ratio": estimate / peak,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="Draws other configurations.")
    parser.add_argument("--save", type=Path, help="A file of results, from which a run resumes.")
    options, targets = parser.parse_args(), Targets()
    saved = Saved(options.save)
    tune_process()
    with tempfile.TemporaryDirectory() as scratch:
        for module in (HABITS, EXAMPLES / "bit_flip.py"):
            shutil.copy(module, scratch)
        found = [
            saved.once(str(n), partial(measure, n, Random(f"{options.seed} {n}"), Path(scratch)))
            for n in range(options.count)
        ]
    ratios, sizes = ([each[key] for each in found] for key in ("ratio", "MB"))
    print(f"Peaks run from {min(sizes):.1f} to {max(sizes):,.0f} MB.")
    print(f"The median estimate is {statistics.median(ratios):.2f} times the peak.")
    targets.check(min(ratios) >= 1, f"none is below the peak: the least is {min(ratios):.2f} times")
    targets.check(max(ratios) <= 3, f"none is above 3 times: the most is {max(ratios):.2f} times")
    targets.exit()


if __name__ == "__main__":
    main()
