"""Updates a second beside Stable-Baselines3, sb3-contrib and rejax, on one thread.

Both sides train on the same environments, with the same layers, batch and steps an update. The
section `gym` needs MinAtar. Name sections on the command line to run only those.
"""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks.common import Targets, hpo, planned, run_sections
from benchmarks.peer import peer_for
from trials.market.session import MarketSession
from trials.rl.runtime import tune_process
from trials.rl.training import Trainer
from trials.rl.work import Assignment

TURNS = 10
EXTRAS_OFF = {
    "use_dueling": False,
    "use_per": False,
    "use_noisy_nets": False,
    "n_steps": 1,
    "hindsight_ratio": 0,
}
BASKET = {"task": {"kind": "market", "dataset": "planted-basket"}}
# For each: what the study file says, the steps in one turn, and the least ratio.
CONTESTS = {
    "extras off, beside DQN": ({"space": EXTRAS_OFF}, 2_400, 2.6),
    "default Rainbow, beside DQN": ({}, 2_400, 1.8),
    "32 quantiles, beside QR-DQN": ({"space": EXTRAS_OFF | {"value_head": "qr"}}, 1_200, 5.0),
    "a basket's defaults, beside DQN": (BASKET, 38_400, 2.0),
    "default PPO, beside PPO": ({"agent": "ppo"}, 16_384, 2.0),
}
HERE = {"kind": "gym", "cwd": str(Path(__file__).parent)}
PENDULUM = {"kind": "gym", "env": "Pendulum-v1"}
BREAKOUT = HERE | {"env": "minatar_games:MinAtar/Breakout-v1"}
FRAMES = HERE | {"env": "frames:Frames-v0"}
PLAIN = {name: value for name, value in EXTRAS_OFF.items() if name != "hindsight_ratio"}
GYM_CONTESTS = {
    "Pendulum, PPO": ({"task": PENDULUM, "agent": "ppo"}, 4_096),
    "Breakout, extras off beside DQN": ({"task": BREAKOUT, "space": PLAIN}, 1_600),
    "Breakout, PPO": ({"task": BREAKOUT, "agent": "ppo"}, 2_048),
    "84 by 84 frames, extras off beside DQN": ({"task": FRAMES, "space": PLAIN}, 320),
    "84 by 84 frames, PPO": ({"task": FRAMES, "agent": "ppo"}, 512),
}
CARTPOLE = {"kind": "gym", "env": "CartPole-v1"}
# For each: our space, whether the peer has Double DQN's targets, and the least ratio.
JAX_CONTESTS = {
    "extras off, beside rejax's Double DQN": (PLAIN | {"curiosity_weight": 0}, True, 1.5),
    "the defaults, beside rejax's plain DQN": ({}, False, 1.0),
}

Turn = Callable[[], int]
"""Trains for a while, and says how many updates that made."""


def our_turns(work: Assignment, *, capture: bool = True) -> Turn:
    trainer, epochs = Trainer(work, capture=capture), iter(range(1, work.training.epochs + 1))

    def turn() -> int:
        trainer.train_epoch(epoch := next(epochs))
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


def race(name: str, our_turn: Turn, peer_turn: Turn, least: float, targets: Targets) -> None:
    ours, theirs = rates(our_turn, peer_turn)
    ratio, text = spread(ours, theirs)
    medians = f"{statistics.median(ours):.0f} a second beside {statistics.median(theirs):.0f}"
    targets.check(ratio >= least, f"{name}: {text} against {least:g}x; {medians}")


def updates(folder: Path, targets: Targets) -> None:
    """Acting is included and scoring is not."""
    for name, (settings, steps, least) in CONTESTS.items():
        work = in_turns(settings, steps, folder)
        race(name, our_turns(work), peer_turns(work, peer_for(work)), least, targets)


def gym(folder: Path, targets: Targets) -> None:
    for name, (settings, steps) in GYM_CONTESTS.items():
        work = in_turns(settings, steps, folder)
        ratio, text = spread(*rates(our_turns(work), peer_turns(work, peer_for(work))))
        targets.check(ratio >= 1.5, f"{name}: {text} against 1.5x")


def jax(folder: Path, targets: Targets) -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})  # JAX starts a thread for each core that it may use.
    from benchmarks.rejax_peer import rejax_turns

    for name, (space, double, least) in JAX_CONTESTS.items():
        work = in_turns({"task": CARTPOLE, "space": space}, 4_800, folder)
        race(name, our_turns(work), rejax_turns(work, double=double), least, targets)
    os.sched_setaffinity(0, cores)


def whole_training(folder: Path, targets: Targets) -> None:
    """`hpo train` with hindsight, beside the peer on the same steps. Both score every epoch."""
    hindsight = {name: value for name, value in EXTRAS_OFF.items() if name != "hindsight_ratio"}
    spaces = {
        "extras off": hindsight,
        "defaults": {},
        "32 quantiles": hindsight | {"value_head": "qr"},
    }
    for name, space in spaces.items():
        spec = {"name": "whole", "task": {"kind": "market", "dataset": "planted"}, "space": space}
        started = time.perf_counter()
        trained = hpo("train", spec, folder)
        whole, work = time.perf_counter() - started, planned(spec, folder)
        peer, session = peer_for(work), MarketSession(work.problem, work, torch.device("cpu"))
        turn, made, started = peer_turns(work, peer), 0, time.perf_counter()
        for _ in range(work.training.epochs):
            made += turn()
            values = peer.quantile_net if "value_head" in space else peer.q_net
            session.judge(session.play(values._predict, bool))
        theirs = made / (time.perf_counter() - started)
        print(
            f"{name}: {trained['updates'] / trained['seconds'] / theirs:.2f}x in "
            f"{trained['seconds']:.1f} s; the command, with its start-up, takes {whole:.1f} s"
        )


if __name__ == "__main__":
    tune_process()  # The peer gets the same thread count and allocator settings.
    run_sections(updates, gym, jax, whole_training)
