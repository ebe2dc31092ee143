"""The peer's side: Stable-Baselines3's agents, on our market or on a Gymnasium task."""

from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from torch import nn

from trials.gym.making import load_code, make
from trials.gym.problem import GymProblem
from trials.market.session import MarketSession
from trials.rl.environments import Environments, Policy
from trials.rl.nets.config import kernels_for
from trials.rl.work import Assignment


class MarketVecEnv(VecEnv):
    """Our own environments, so that the peer pays no more for the task than we do."""

    def __init__(self, envs: Environments) -> None:
        self._envs = envs
        seen = spaces.Box(-np.inf, np.inf, (envs.shape.observation_size,))
        super().__init__(len(envs.state), seen, spaces.Discrete(envs.shape.actions))

    def reset(self) -> np.ndarray:
        return self._envs.observe(self._envs.state).numpy()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = torch.from_numpy(actions)

    @torch.inference_mode()
    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        outcome = self._envs.step(self._actions)
        ended = outcome.continues.numpy() == 0
        infos: list[dict[str, Any]] = [{} for _ in ended]
        for index in np.flatnonzero(ended):
            last = self._envs.observe(outcome.next_state)[index].numpy()
            infos[index] = {"terminal_observation": last, "TimeLimit.truncated": True}
        return self.reset(), outcome.reward.numpy(), ended, infos

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def _unused(self, *_: Any, **__: Any) -> Any:
        return []

    close = set_attr = env_method = _unused


class SameConvolutions(BaseFeaturesExtractor):
    def __init__(self, space: spaces.Box) -> None:
        channels, height, width = space.shape
        kernels = kernels_for((height, width, channels))
        super().__init__(space, kernels[-1].outputs)
        layers = [(nn.Conv2d(k.channels, k.filters, k.size, k.stride), nn.ReLU()) for k in kernels]
        self.layers = nn.Sequential(*(each for pair in layers for each in pair), nn.Flatten())

    def forward(self, observations: torch.Tensor) -> Any:
        return self.layers(observations)


def _environment(task: GymProblem) -> gymnasium.Env[Any, Any]:
    """Gives an image as bytes with the channels first, which is how the peer is fastest."""
    env = make(task.spec)
    if not (image := task.spec.image):
        return env
    space = spaces.Box(0, 255, (image.shape[2], *image.shape[:2]), np.uint8)
    axes = (0, 1, 2) if image.pictures[0].rows_axis else (2, 0, 1)
    return TransformObservation(env, lambda x: x.transpose(axes).view(np.uint8), space)


def _gym_peer(work: Assignment) -> BaseAlgorithm:
    task, params, training = work.problem, work.params, work.training
    assert isinstance(task, GymProblem)
    load_code(task)
    envs = DummyVecEnv([partial(_environment, task)] * training.envs)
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


def peer_for(work: Assignment, **changes: Any) -> BaseAlgorithm:
    """With the task, environments, layers, batch and steps an update of `work`."""
    if isinstance(work.problem, GymProblem):
        return _gym_peer(work)
    params, training = work.params, work.training
    envs = MarketVecEnv(MarketSession(work.problem, work, torch.device("cpu")).envs)
    shared = {"batch_size": params["batch_size"], "device": "cpu", "seed": work.seed}
    if work.agent == "ppo":
        return PPO(
            "MlpPolicy",
            envs,
            n_steps=params["rollout_steps"],
            n_epochs=params["update_epochs"],
            policy_kwargs={"net_arch": [training.width] * 2, "activation_fn": torch.nn.ReLU},
            **shared,
        )
    layers = {"net_arch": [training.width, training.width, params["dueling_hidden_dim"]]}
    if quantiles := params.get("num_quantiles"):
        layers["n_quantiles"] = quantiles
    settings = {
        "buffer_size": params["buffer_size"],
        "learning_starts": 1_000,
        "train_freq": 1,
        "gradient_steps": training.envs // training.steps_per_update,
        "policy_kwargs": layers,
    }
    return (QRDQN if quantiles else DQN)("MlpPolicy", envs, **shared | settings | changes)


def greedy(peer: DQN) -> Policy:
    return lambda observations: peer.q_net(observations).argmax(1)
