"""Steps copies of a Gymnasium environment on the host, and puts their outcomes on the device."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from trials.agents.registry import AgentConfig
from trials.contract import Training
from trials.environments import Outcome, TaskShape, Transitions
from trials.tasks.gym.hindsight import Hindsight, Move
from trials.tasks.gym.kind import GymTask
from trials.tasks.gym.making import make
from trials.tasks.gym.observations import Inputs
from trials.tasks.gym.terms import GymTerms

FIRST_TRAINING_SEED = 2**31
"""Training's seeds start here. Evaluation and the test use seeds below it."""
_LONGEST_SEQUENCE = 64


def gym_shape(terms: GymTerms, config: AgentConfig) -> TaskShape:
    gamma = config.gamma
    horizon = 1 / (1 - gamma) if gamma < 1 else terms.max_episode_steps
    return TaskShape(
        len(terms.centre),
        terms.actions,
        min(len(terms.centre), _LONGEST_SEQUENCE),
        terms.value_scale or (terms.largest_reward or 1) * horizon,
        averaging_share=0.04,
        exploring_share=0.2,
    )


class GymEnvironments:
    """Steps copies of one environment. A state is an observation, flattened and scaled.

    Gymnasium's vector environments spend the step after an episode's end on the reset, and that
    step is no transition. These reset at once, and keep the last observation as `next_state`.
    """

    relabels_in_place = False

    def __init__(
        self, task: GymTask, config: AgentConfig, training: Training, device: torch.device
    ) -> None:
        self.shape, self._first_action = gym_shape(task.terms, config), task.terms.first_action
        self._envs, self._inputs = [make(task) for _ in range(training.envs)], Inputs(task.terms)
        self._seen: list[Any] = []
        size = self.shape.observation_size
        self.state = torch.zeros(training.envs, size, device=device)
        self._arrived = torch.zeros(training.envs, 2 * size + 3, device=device)
        self._following, next_state, figures = self._arrived.split([size, size, 3], dim=1)
        self._outcome = Outcome(next_state, *figures.unbind(1))
        self._hindsight = None
        if config.hindsight_steps:
            steps = min(config.hindsight_steps, training.steps)
            self._hindsight = Hindsight(self._envs[0], self._inputs, self.state, steps)

    def begin_epoch(self, seed: int) -> None:
        """Starts new episodes, as every epoch must, since an environment cannot be saved."""
        seeds = np.random.default_rng(seed).integers(FIRST_TRAINING_SEED, 2**32, len(self._envs))
        self._seen = [
            self._kept(env.reset(seed=int(each))[0])
            for env, each in zip(self._envs, seeds, strict=True)
        ]
        self.state.copy_(torch.from_numpy(self._inputs(self._seen)))
        if self._hindsight:
            self._hindsight.begin_epoch(seed)

    def observe(self, states: Tensor) -> Tensor:
        return states

    def advance(self, actions: Tensor, *, last: bool) -> None:
        count, reached, figures = len(self._envs), [], []
        for lane, (env, action) in enumerate(zip(self._envs, actions.tolist(), strict=True)):
            seen, reward, terminated, truncated, info = env.step(action + self._first_action)
            ended = bool(terminated or truncated or last)
            seen = copy.deepcopy(seen) if ended else self._kept(seen)
            if self._hindsight:
                move = Move(self._seen[lane], action, seen, terminated, info)
                self._hindsight.record(lane, move, ended=ended)
            reached.append(seen)
            figures.append((float(reward), bool(terminated), not ended))
            self._seen[lane] = self._kept(env.reset()[0]) if ended and not last else seen
        rows = self._inputs(self._seen + reached)
        arrived = np.concatenate([rows[:count], rows[count:], figures], axis=1, dtype=np.float32)
        self._arrived.copy_(torch.from_numpy(arrived))

    def step(self, actions: Tensor) -> Outcome:
        self.state.copy_(self._following)
        return self._outcome

    def relabel(self, recorded: Transitions, generator: Generator) -> Transitions:
        assert self._hindsight is not None
        return self._hindsight.draw(recorded, generator)

    def tensors(self) -> dict[str, Tensor]:
        return self._hindsight.tensors() if self._hindsight else {}

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _kept(self, observation: Any) -> Any:
        """Copies an observation if hindsight will look back at it.

        An environment may write its next observation over this one.
        """
        return copy.deepcopy(observation) if self._hindsight else observation
