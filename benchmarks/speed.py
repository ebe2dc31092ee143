"""Updates a second beside Stable-Baselines3 and sb3-contrib, on one thread.

Both sides train on the same vectorised market, with the same layers, batch, environments and
steps an update. Acting is included and scoring is not.
"""

import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import Targets, planned
from benchmarks.peer import peer_for
from trials.nets.products import affine
from trials.runtime import tune_process
from trials.tasks.work import Assignment
from trials.training import Trainer

TURNS = 10
EXTRAS_OFF = {
    "use_dueling": False,
    "use_per": False,
    "use_noisy_nets": False,
    "n_steps": 1,
    "hindsight_ratio": 0,
}
# For each: what the study file says, the steps in one turn, and the least ratio.
CONTESTS = {
    "extras off, beside DQN": ({"space": EXTRAS_OFF}, 2_400, 2.6),
    "default Rainbow, beside DQN": ({}, 2_400, 1.8),
    "32 quantiles, beside QR-DQN": ({"space": EXTRAS_OFF | {"value_head": "qr"}}, 1_200, 5.0),
    "default PPO, beside PPO": ({"agent": "ppo"}, 16_384, 2.0),
}

Turn = Callable[[], int]
"""Trains for a while, and says how many updates that made."""


def our_turns(work: Assignment, *, capture: bool = True) -> Turn:
    trainer, epochs = Trainer(work, capture=capture), iter(range(1, work.training.epochs + 1))

    def turn() -> int:
        trainer.train_epoch(epoch := next(epochs))
        trainer.agent.totals.sums.cpu()  # Waits for a GPU.
        return trainer.updates_after(epoch) - trainer.updates_after(epoch - 1)

    return turn


def peer_turns(work: Assignment, peer: BaseAlgorithm) -> Turn:
    steps = work.training.steps // work.training.epochs
    # Its PPO counts passes over a rollout, and not the batches in them.
    batches = peer.n_steps * peer.n_envs // peer.batch_size if work.agent == "ppo" else 1

    def turn() -> int:
        before = peer._n_updates
        peer.learn(steps, reset_num_timesteps=False)
        return (peer._n_updates - before) * batches

    return turn


def rates(*contenders: Turn) -> list[list[float]]:
    """The contenders take turns, so that a busy moment slows them alike. The first warms up."""
    found: list[list[float]] = [[] for _ in contenders]
    for _ in range(TURNS + 1):
        for turn, measured in zip(contenders, found, strict=True):
            started = time.perf_counter()
            measured.append(turn() / (time.perf_counter() - started))
    return [measured[1:] for measured in found]


def spread(ours: list[float], theirs: list[float]) -> tuple[float, str]:
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    middle = statistics.median(ratios)
    return middle, f"{middle:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def in_turns(settings: dict[str, object], steps: int, folder: Path) -> Assignment:
    training = {**settings.get("training", {}), "steps": (TURNS + 1) * steps, "epochs": TURNS + 1}
    return planned({**settings, "training": training}, folder)


def matrix_rate() -> float:
    """Floating-point operations a second, in large products by the faster of torch's libraries."""
    left, right = torch.rand(2, 512, 512)
    seconds = min(timeit.repeat(lambda: affine(left, right), number=10, repeat=20))
    return 10 * 2 * 512**3 / seconds


def operations_an_update(work: Assignment) -> float:
    turn = our_turns(work, capture=False)
    turn()
    # The counter does not know oneDNN's products.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        updates = turn()
    return counter.get_total_flops() / updates


def main() -> None:
    tune_process()  # The peer gets the same thread count and allocator settings.
    targets, peak = Targets(), matrix_rate()
    print(f"This core multiplies matrices at {peak / 1e9:.0f} GFLOPS.")
    with tempfile.TemporaryDirectory() as scratch:
        for name, (settings, steps, least) in CONTESTS.items():
            work = in_turns(settings, steps, Path(scratch))
            ours, theirs = rates(our_turns(work), peer_turns(work, peer_for(work)))
            ratio, text = spread(ours, theirs)
            rate, peer_rate = statistics.median(ours), statistics.median(theirs)
            share = rate * operations_an_update(work) / peak
            targets.check(
                ratio >= least,
                f"{name}: {text} against {least:g}x; {rate:.0f} updates a second beside "
                f"{peer_rate:.0f}; {share:.0%} of the matrix rate",
            )
    targets.exit()


if __name__ == "__main__":
    main()
