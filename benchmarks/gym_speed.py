"""Updates a second beside Stable-Baselines3 on continuous actions and on images, on one thread.

Both sides step the same environment, with the same layers, batch, environments and steps an update.
Acting is included and scoring is not. It needs MinAtar.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from benchmarks.common import Targets
from benchmarks.speed import EXTRAS_OFF, in_turns, our_turns, peer_turns, rates, spread
from trials.gym.making import load_code, make
from trials.gym.problem import GymProblem
from trials.rl.nets.config import kernels_for
from trials.rl.runtime import tune_process
from trials.rl.work import Assignment

LEAST = 1.5
HERE = {"kind": "gym", "cwd": str(Path(__file__).parent)}
PENDULUM = {"kind": "gym", "env": "Pendulum-v1"}
BREAKOUT = HERE | {"env": "minatar_games:MinAtar/Breakout-v1"}
FRAMES = HERE | {"env": "frames:Frames-v0"}
PLAIN = {name: value for name, value in EXTRAS_OFF.items() if name != "hindsight_ratio"}
# For each: what the study file says, and the steps in one turn.
CONTESTS = {
    "Pendulum, PPO": ({"task": PENDULUM, "agent": "ppo"}, 4_096),
    "Breakout, extras off beside DQN": ({"task": BREAKOUT, "space": PLAIN}, 1_600),
    "Breakout, PPO": ({"task": BREAKOUT, "agent": "ppo"}, 2_048),
    "84 by 84 frames, extras off beside DQN": ({"task": FRAMES, "space": PLAIN}, 320),
    "84 by 84 frames, PPO": ({"task": FRAMES, "agent": "ppo"}, 512),
}


class SameConvolutions(BaseFeaturesExtractor):
    def __init__(self, space: spaces.Box) -> None:
        channels, height, width = space.shape
        kernels = kernels_for((height, width, channels))
        super().__init__(space, kernels[-1].outputs)
        layers = [(nn.Conv2d(k.channels, k.filters, k.size, k.stride), nn.ReLU()) for k in kernels]
        self.layers = nn.Sequential(*(each for pair in layers for each in pair), nn.Flatten())

    def forward(self, observations: torch.Tensor) -> Any:
        return self.layers(observations)


def peer_environment(task: GymProblem) -> gymnasium.Env[Any, Any]:
    """Gives an image as bytes with the channels first, which is how the peer is fastest."""
    env = make(task.spec)
    if not (image := task.spec.image):
        return env
    space = spaces.Box(0, 255, (image.shape[2], *image.shape[:2]), np.uint8)
    axes = (0, 1, 2) if image.pictures[0].rows_axis else (2, 0, 1)
    return TransformObservation(env, lambda x: x.transpose(axes).view(np.uint8), space)


def peer_for(work: Assignment) -> BaseAlgorithm:
    task, params, training = work.task, work.params, work.training
    assert isinstance(task, GymProblem)
    load_code(task)
    envs = DummyVecEnv([partial(peer_environment, task)] * training.envs)
    layers: dict[str, Any] = {"net_arch": [training.width] * 2, "activation_fn": nn.ReLU}
    if task.spec.image:
        layers["features_extractor_class"] = SameConvolutions
    shared = {"batch_size": params["batch_size"], "device": "cpu", "policy_kwargs": layers}
    if work.agent == "ppo":
        layers["share_features_extractor"] = False
        steps, epochs = params["rollout_steps"], params["update_epochs"]
        return PPO("MlpPolicy", envs, n_steps=steps, n_epochs=epochs, **shared)
    layers["net_arch"].append(params["dueling_hidden_dim"])
    return DQN(
        "MlpPolicy",
        envs,
        buffer_size=params["buffer_size"],
        learning_starts=params["batch_size"],
        train_freq=1,
        gradient_steps=training.envs // training.steps_per_update,
        **shared,
    )


def main() -> None:
    tune_process()
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        for name, (settings, steps) in CONTESTS.items():
            work = in_turns(settings, steps, Path(scratch))
            ours, theirs = rates(our_turns(work), peer_turns(work, peer_for(work)))
            ratio, text = spread(ours, theirs)
            targets.check(
                ratio >= LEAST,
                f"{name}: {text} against {LEAST:g}x; {statistics.median(ours):.0f} updates a "
                f"second beside {statistics.median(theirs):.0f}",
            )
    targets.exit()


if __name__ == "__main__":
    main()
