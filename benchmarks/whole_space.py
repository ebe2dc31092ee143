"""Speed and score of 30 configurations from the whole space, beside those of a release.

Each side trains in a process of its own, on one thread, and they take turns by the epoch. Acting is
timed and scoring is not. A costly configuration gets fewer steps, the same on both sides.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.common import (
    EXAMPLES,
    RAINBOW,
    RELEASE,
    Saved,
    Targets,
    check_out,
    mean_interval,
    planned,
    plus_minus,
)
from trials.common.contract import Params, Training
from trials.rl.agents.rainbow.config import RainbowConfig
from trials.rl.agents.rainbow.record import RainbowCost
from trials.rl.agents.registry import Sizes

CONFIGURATIONS, EPOCHS, LEAST_STEPS = 30, 4, 640
_USUAL_TRIALS = 2
"""A configuration may cost as many operations as this many default trials."""


def configurations(seed: int) -> list[Params]:
    rng = Random(seed)
    return [
        RAINBOW.configure({each.name: each.value_at(rng.random()) for each in RAINBOW.dimensions})
        for _ in range(CONFIGURATIONS)
    ]


def affordable_steps(params: Params, sizes: Sizes) -> int:
    own, usual = (
        RainbowCost(RainbowConfig.model_validate(each), Training(), sizes).operations()
        for each in (params, RAINBOW.configure({}))
    )
    return max(LEAST_STEPS, int(Training().steps * min(1, _USUAL_TRIALS * usual / own)))


def start(source: Path) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("epoch_server.py")],
        env=os.environ | {"PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def contest(
    sides: "list[subprocess.Popen[str]]", params: Params, steps: int, seed: int
) -> dict[str, float]:
    trial = {"params": params, "seed": seed, "training": {"steps": steps, "epochs": EPOCHS}}
    epochs: list[list[dict[str, float]]] = [[], []]
    for epoch in range(1, EPOCHS + 1):
        for side, found in zip(sides, epochs, strict=True):
            print(json.dumps(trial | {"epoch": epoch}), file=side.stdin, flush=True)
            found.append(json.loads(side.stdout.readline()))
    # The first epoch records the steps, and in a worker's first trial it loads the kernels.
    ours, theirs = (
        sum(e["updates"] for e in each[1:]) / sum(e["seconds"] for e in each[1:]) for each in epochs
    )
    score, their_score = (max(e["score"] for e in each) for each in epochs)
    return {
        "steps": steps,
        "rate": ours,
        "ratio": ours / theirs,
        "score": score,
        "released": their_score,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="Draws other configurations.")
    parser.add_argument("--save", type=Path, help="A file of results, from which a run resumes.")
    options, targets = parser.parse_args(), Targets()
    saved, found = Saved(options.save), []
    with tempfile.TemporaryDirectory() as scratch:
        sizes = planned({}, Path(scratch)).task.sizes()
        with (
            start(EXAMPLES.parent) as ours,
            start(check_out(RELEASE, Path(scratch, "release"))) as theirs,
        ):
            for number, params in enumerate(configurations(options.seed)):
                measure = partial(
                    contest, [ours, theirs], params, affordable_steps(params, sizes), number
                )
                found.append(saved.once(f"{number} ({params['value_head']})", measure))
    ratios = [each["ratio"] for each in found]
    ratio = statistics.geometric_mean(ratios)
    targets.check(
        ratio >= 1.5,
        f"{ratio:.2f}x the release's updates a second ({min(ratios):.2f} to {max(ratios):.2f})",
    )
    gains = [each["score"] - each["released"] for each in found]
    targets.check(
        sum(mean_interval(gains)) >= 0,
        f"the best epoch's Sharpe, less the release's, is {plus_minus(gains)}",
    )
    targets.exit()


if __name__ == "__main__":
    main()
