"""Implements hindsight experience replay with the "future" strategy (Andrychowicz et al. 2017).

Relabelling calls the environment, so it is done on the host as each episode ends. The results
wait in a pool on the device, from which an update draws.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from trials.gym.making import blamed, in_folder
from trials.gym.observations import States
from trials.gym.old_api import as_number
from trials.gym.problem import GOALS_A_STEP, GymProblem
from trials.gym.sub_envs import LocalSubEnvs, Step
from trials.rl.environments import Outcome, Transitions


class Hindsight:
    def __init__(
        self, task: GymProblem, state: Tensor, steps: int, copy_to_ask: LocalSubEnvs
    ) -> None:
        """Makes a pool for about `steps` steps of the environments whose states are `state`."""
        self._states, self._fields = States(task.spec), [state.shape[1], state.shape[1], 1, 1, 1]
        self._folder = task.folder
        self._copy, env = copy_to_ask, copy_to_ask.first
        with in_folder(self._folder), blamed():
            env.reset(seed=0)
        self._reward = env.get_wrapper_attr("compute_reward")
        ends = "compute_terminated"
        self._terminated = env.get_wrapper_attr(ends) if env.has_wrapper_attr(ends) else None
        self._pool = state.new_zeros((steps * GOALS_A_STEP, sum(self._fields)))
        self._count = state.new_zeros((), dtype=torch.long)
        self._episodes: list[list[tuple[int, Step]]] = [[] for _ in state]
        """Each holds its steps with the actions that led to them, from the reset on."""
        self._random = np.random.default_rng(0)

    def begin_epoch(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def begin_episode(self, env_id: int, first: Step) -> None:
        self._episodes[env_id] = []
        self.record(env_id, 0, first)

    def record(self, env_id: int, action: int, step: Step) -> None:
        kept = step._replace(observation=copy.deepcopy(step.observation), info=copy.copy(step.info))
        self._episodes[env_id].append((action, kept))
        if step.ended:
            with in_folder(self._folder), blamed():
                rows = self._relabelled(self._episodes[env_id])[-len(self._pool) :]
            places = torch.arange(len(rows), device=self._pool.device) + self._count
            self._pool[places % len(self._pool)] = torch.from_numpy(rows).to(self._pool)
            self._count.add_(len(rows))

    def _relabelled(self, episode: list[tuple[int, Step]]) -> np.ndarray:
        length = len(episode) - 1
        moves = np.arange(length).repeat(GOALS_A_STEP)
        goals, figures = [], []
        for move, later in zip(moves, self._random.integers(moves, length), strict=True):
            action, step = episode[move + 1]
            goals.append(episode[later + 1][1].observation["achieved_goal"])
            asked = (step.observation["achieved_goal"], goals[-1], step.info)
            terminated = self._terminated(*asked) if self._terminated else step.terminated
            figures.append((action, as_number(self._reward(*asked)), as_number(terminated)))
        sides = [self._aimed([episode[at][1] for at in moves + by], goals) for by in (0, 1)]
        return np.concatenate([*sides, figures], axis=1, dtype=np.float32)

    def _aimed(self, steps: list[Step], goals: list[Any]) -> np.ndarray:
        seen = [{**s.observation, "desired_goal": g} for s, g in zip(steps, goals, strict=True)]
        return self._states(seen, [each.mask for each in steps])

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

    def close(self) -> None:
        self._copy.close()
