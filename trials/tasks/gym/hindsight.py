"""Implements hindsight experience replay with the "future" strategy (Andrychowicz et al. 2017).

Relabelling calls the environment, so it is done on the host as each episode ends. The results
wait in a pool on the device, from which an update draws.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from trials.environments import Outcome, Transitions
from trials.tasks.gym.making import Env
from trials.tasks.gym.observations import Inputs

_GOALS_A_STEP = 4


class Move(NamedTuple):
    observation: dict[str, Any]
    action: int
    next_observation: dict[str, Any]
    terminated: bool
    info: dict[str, Any]


class Hindsight:
    def __init__(self, env: Env, inputs: Inputs, state: Tensor, steps: int) -> None:
        """Makes a pool for about `steps` steps of the environments whose states are `state`."""
        self._inputs, self._fields = inputs, [state.shape[1], state.shape[1], 1, 1, 1]
        self._reward = env.get_wrapper_attr("compute_reward")
        ends = "compute_terminated"
        self._terminated = env.get_wrapper_attr(ends) if env.has_wrapper_attr(ends) else None
        self._pool = state.new_zeros((steps * _GOALS_A_STEP, sum(self._fields)))
        self._count = state.new_zeros((), dtype=torch.long)
        self._episodes: list[list[Move]] = [[] for _ in state]
        self._random = np.random.default_rng(0)

    def begin_epoch(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def record(self, lane: int, move: Move, *, ended: bool) -> None:
        self._episodes[lane].append(move._replace(info=copy.copy(move.info)))
        if ended:
            rows = self._relabelled(self._episodes[lane])[-len(self._pool) :]
            self._episodes[lane] = []
            places = torch.arange(len(rows), device=self._pool.device) + self._count
            self._pool[places % len(self._pool)] = torch.from_numpy(rows).to(self._pool)
            self._count.add_(len(rows))

    def _relabelled(self, episode: list[Move]) -> np.ndarray:
        steps = np.arange(len(episode)).repeat(_GOALS_A_STEP)
        before, after, figures = [], [], []
        for step, later in zip(steps, self._random.integers(steps, len(episode)), strict=True):
            move, goal = episode[step], episode[later].next_observation["achieved_goal"]
            before.append({**move.observation, "desired_goal": goal})
            after.append({**move.next_observation, "desired_goal": goal})
            asked = (move.next_observation["achieved_goal"], goal, move.info)
            terminated = self._terminated(*asked) if self._terminated else move.terminated
            figures.append((move.action, _number(self._reward(*asked)), _number(terminated)))
        return np.c_[self._inputs(before), self._inputs(after), figures]

    def draw(self, recorded: Transitions, generator: Generator) -> Transitions:
        """Draws as many relabelled transitions as `recorded` has.

        Until an episode has ended, it returns those of `recorded` itself.
        """
        state, action, outcome = recorded
        shares = torch.rand(len(state), generator=generator, device=state.device)
        places = (shares * self._count.clamp(max=len(self._pool))).long()
        plain = torch.column_stack([state, outcome.next_state, action, *outcome[1:3]])
        rows = torch.where(self._count > 0, self._pool.index_select(0, places), plain)
        state, next_state, *figures = rows.split_with_sizes(self._fields, dim=1)
        action, reward, terminated = (each.squeeze(1) for each in figures)
        return Transitions(
            state, action, Outcome(next_state, reward, terminated, torch.zeros_like(reward))
        )

    def tensors(self) -> dict[str, Tensor]:
        return {"pool": self._pool, "pooled": self._count}


def _number(value: Any) -> float:
    """Returns the value as a float, since some environments answer with an array of one."""
    return float(np.ravel(value)[0])
