"""Gives an agent a Gymnasium environment's steps, as tensors on its device."""

from typing import cast

import numpy as np
import torch
from torch import Generator, Tensor

from trials.gym.hindsight import Hindsight
from trials.gym.parallel import sub_envs_of
from trials.gym.problem import LONGEST_SEQUENCE, GymProblem
from trials.gym.spec import EnvironmentSpec
from trials.gym.sub_envs import LocalSubEnvs
from trials.gym.vector import NativeVector, SubEnvVector, VectorEnv
from trials.rl.agents.registry import AgentConfig
from trials.rl.environments import Outcome, TaskShape, Transitions
from trials.rl.work import Assignment


def gym_shape(spec: EnvironmentSpec, config: AgentConfig, *, idles: bool = False) -> TaskShape:
    gamma = config.gamma
    horizon = 1 / (1 - gamma) if gamma < 1 else spec.max_episode_steps
    return TaskShape(
        spec.inputs,
        spec.actions,
        min(spec.inputs, LONGEST_SEQUENCE),
        spec.value_scale or (spec.largest_reward or 1) * horizon,
        averaging_share=0.04,
        exploring_share=GymProblem.exploring_share,
        image=spec.image.shape if spec.image else None,
        masked=bool(spec.mask),
        branches=spec.branches,
        continuous=spec.continuous,
        idles=idles,
    )


def observed(spec: EnvironmentSpec, states: Tensor) -> Tensor:
    """Turns states into a network's inputs, by unpacking the bytes of their image."""
    if not (image := spec.image):
        return states
    pixels = states[:, : image.words].view(torch.uint8)[:, : image.pixels].float()
    if image.brightest != 1:
        pixels.div_(image.brightest)
    return torch.cat([pixels, states[:, image.words :]], dim=1) if spec.plain_inputs else pixels


class GymEnvironments:
    """Steps a vector environment on the host, and sends each outcome to the device at once."""

    relabels_in_place = False

    def __init__(self, task: GymProblem, work: Assignment, device: torch.device) -> None:
        config, training, size = work.config, work.training, task.spec.state_size
        vectorised = task.vector_arguments is not None and training.envs >= task.vectorised_from
        self._spec, self.shape = task.spec, gym_shape(task.spec, config, idles=vectorised)
        self.state = torch.zeros(training.envs, size, device=device)
        self._arrived = torch.zeros(training.envs, 2 * size + 3, device=device)
        self._following, next_state, figures = self._arrived.split([size, size, 3], dim=1)
        self._outcome = Outcome(next_state, *figures.unbind(1))
        steps = min(config.hindsight_steps, training.steps)
        self.only_env = LocalSubEnvs(task, 1) if task.one_copy else None
        self._hindsight = None
        if steps:  # It has an instance of its own if it may, since the others may be elsewhere.
            asked = self.only_env or LocalSubEnvs(task, 1)
            self._hindsight = Hindsight(task, self.state, steps, asked)
        self._vector: VectorEnv
        if vectorised:
            self._vector = NativeVector(task, training)
        else:
            sub_envs = self.only_env or sub_envs_of(task, training.envs, work.cores)
            self._vector = SubEnvVector(task, training, sub_envs, self._hindsight)

    def begin_epoch(self, seed: int) -> None:
        if self._hindsight:
            self._hindsight.begin_epoch(seed)
        self.state.copy_(torch.from_numpy(self._vector.begin_epoch(seed)))

    def lend_only_env(self) -> None:
        """Frees it for other episodes. The next epoch plays its own again, as on resuming."""
        cast(SubEnvVector, self._vector).running = False

    def observe(self, states: Tensor) -> Tensor:
        return observed(self._spec, states)

    def advance(self, actions: Tensor, *, last: bool) -> None:
        arrivals = self._vector.advance(actions.cpu().numpy())
        self._arrived.copy_(torch.from_numpy(np.concatenate(arrivals, axis=1, dtype=np.float32)))

    def step(self, actions: Tensor) -> Outcome:
        self.state.copy_(self._following)
        return self._outcome

    def relabel(self, recorded: Transitions, generator: Generator) -> Transitions:
        assert self._hindsight is not None
        return self._hindsight.draw(recorded, generator)

    def tensors(self) -> dict[str, Tensor]:
        saved = {f"lanes.{name}": torch.from_numpy(a) for name, a in self._vector.saved.items()}
        return saved | (self._hindsight.tensors() if self._hindsight else {})

    def close(self) -> None:
        self._vector.close()
        if self._hindsight:
            self._hindsight.close()
