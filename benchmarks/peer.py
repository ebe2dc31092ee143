"""The peer's side: our market as Stable-Baselines3's vectorised environment, and its agents."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from trials.market.session import MarketSession
from trials.rl.environments import Environments, Policy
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


def peer_for(work: Assignment, **changes: Any) -> BaseAlgorithm:
    """With the task, environments, layers, batch and steps an update of `work`."""
    params, training = work.params, work.training
    envs = MarketVecEnv(MarketSession(work.task, work, torch.device("cpu")).envs)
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
