"""What is each part of the agents worth? Checks the claims of the system that our space is from.

Name sections on the command line to run only those.
"""

import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import EXAMPLES, planned, plus_minus
from benchmarks.speed import in_turns, our_turns, rates
from trials.rl.runtime import tune_process
from trials.rl.training import Trainer

SEEDS = range(6)
# Hindsight and curiosity would each do part of the work of what is being measured.
TASKS = {
    "CartPole, to a return of 400": (
        {
            "task": {"kind": "gym", "env": "CartPole-v1", "eval_episodes": 5},
            "training": {"steps": 30_000, "epochs": 30},
        },
        {"curiosity_weight": 0, "use_noisy_nets": False},
        400,
    ),
    "planted, to a Sharpe of 2": (
        {"training": {"steps": 32_000, "epochs": 32, "width": 64}},
        {"hindsight_ratio": 0, "use_noisy_nets": False},
        2.0,
    ),
}
CHANGES = {
    "uniform replay": {"use_per": False},
    "no dueling": {"use_dueling": False},
    "1 step": {"n_steps": 1},
    "5 steps": {"n_steps": 5},
    "noisy nets": {"use_noisy_nets": True},
}


def epochs_of(
    settings: dict[str, Any], seed: int, folder: Path
) -> Iterator[tuple[int, float, Trainer]]:
    """After each epoch: the steps so far, and the score."""
    work = planned({**settings, "search": {"seed": seed}}, folder)
    trainer = Trainer(work)
    for epoch in range(1, work.training.epochs + 1):
        trainer.train_epoch(epoch)
        score = trainer.assess(epoch, *trainer.measure()).score
        yield trainer.rounds_after(epoch) * work.training.envs, score, trainer


def steps_until(
    reached: Callable[[float, Trainer], bool], settings: dict[str, Any], folder: Path
) -> list[int]:
    """For each seed. One that never gets there counts as the whole budget, and is reported."""
    budget = settings["training"]["steps"]
    found = [
        next(
            (
                n
                for n, score, trainer in epochs_of(settings, seed, folder)
                if reached(score, trainer)
            ),
            None,
        )
        for seed in SEEDS
    ]
    if missed := found.count(None):
        print(f"  ({missed} of {len(found)} seeds below did not get there in {budget:,} steps)")
    return [budget if each is None else each for each in found]


def ratio(one: list[float], other: list[float]) -> str:
    """Of the means, with a 95% bootstrap interval."""
    rng = np.random.default_rng(0)
    drawn = [rng.choice(each, (10_000, len(each))).mean(1) for each in (one, other)]
    low, high = np.quantile(drawn[0] / drawn[1], [0.025, 0.975])
    return f"{statistics.fmean(one) / statistics.fmean(other):.2f}x ({low:.2f} to {high:.2f})"


def parts(folder: Path) -> None:
    for name, (settings, base, goal) in TASKS.items():
        print(name)

        def reached(score: float, _: Trainer, goal: float = goal) -> bool:
            return score >= goal

        usual = steps_until(reached, {**settings, "space": base}, folder)
        print(f"  prioritised, dueling, 3 steps, epsilon-greedy: {plus_minus(usual, 0)} steps")
        for label, change in CHANGES.items():
            steps = steps_until(reached, {**settings, "space": base | change}, folder)
            print(f"  {label}: {plus_minus(steps, 0)} steps, {ratio(steps, usual)}", flush=True)


def hindsight(folder: Path) -> None:
    task = {"kind": "gym", "env": "bit_flip:BitFlip-v0", "cwd": str(EXAMPLES), "eval_episodes": 50}
    needed = []
    # Epsilon falls over a share of the budget, so both sides get the same one.
    for share in (0.75, 0):
        settings = {
            "task": task,
            "training": {"steps": 150_000, "epochs": 100},
            "space": {"gamma": 0.95, "curiosity_weight": 0, "hindsight_ratio": share},
        }
        needed.append(
            steps_until(
                lambda _, t: statistics.fmean(t.session.episodes.successes) >= 0.9, settings, folder
            )
        )
        print(f"12 bits to 90% success, hindsight_ratio {share}: {plus_minus(needed[-1], 0)} steps")
    print(f"  without hindsight it takes {ratio(needed[1], needed[0])} the samples", flush=True)


def lag(folder: Path) -> None:
    for correction in ("vtrace", "none"):
        settings = {
            "task": {"kind": "gym", "env": "CartPole-v1", "eval_episodes": 5},
            "agent": "impala",
            "training": {"steps": 200_000, "epochs": 20},
            "space": {"policy_lag": 64, "off_policy_correction": correction},
        }
        means = [
            statistics.fmean(score for _, score, _ in epochs_of(settings, seed, folder))
            for seed in SEEDS
        ]
        print(
            f"IMPALA 64 updates behind, {correction}: mean return {plus_minus(means, 0)}",
            flush=True,
        )


def speeds(folder: Path) -> None:
    pairs = {
        "RMSNorm against LayerNorm": [{"space": {"norm_type": each}} for each in ("rms", "layer")],
        "bf16 against fp32": [{"training": {"precision": each}} for each in ("bf16", "fp32")],
    }
    for name, pair in pairs.items():
        found = [
            rates(
                *(
                    our_turns(in_turns({**each, "search": {"seed": seed}}, 320, folder))
                    for each in pair
                )
            )
            for seed in SEEDS
        ]
        speed_ups = [statistics.median(np.divide(*each)) for each in found]
        print(f"{name}: {plus_minus(speed_ups)} times the updates a second", flush=True)


def main() -> None:
    tune_process()
    sections = {each.__name__: each for each in (parts, hindsight, lag, speeds)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or sections:
            sections[name](Path(scratch))


if __name__ == "__main__":
    main()
