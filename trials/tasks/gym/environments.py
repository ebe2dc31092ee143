"""Gives an agent a Gymnasium environment's steps, as tensors on its device."""

from typing import cast

import numpy as np
import torch
from torch import Generator, Tensor

from trials.agents.registry import AgentConfig
from trials.environments import Outcome, TaskShape, Transitions
from trials.tasks.gym.copies import LocalCopies
from trials.tasks.gym.hindsight import Hindsight
from trials.tasks.gym.kind import LONGEST_SEQUENCE, GymTask
from trials.tasks.gym.lanes import CopyLanes, Lanes, VectorLanes
from trials.tasks.gym.parallel import copies_of
from trials.tasks.gym.terms import GymTerms
from trials.tasks.work import Assignment


def gym_shape(terms: GymTerms, config: AgentConfig, *, idles: bool = False) -> TaskShape:
    gamma = config.gamma
    horizon = 1 / (1 - gamma) if gamma < 1 else terms.max_episode_steps
    return TaskShape(
        terms.inputs,
        terms.actions,
        min(terms.inputs, LONGEST_SEQUENCE),
        terms.value_scale or (terms.largest_reward or 1) * horizon,
        averaging_share=0.04,
        exploring_share=0.2,
        image=terms.image.shape if terms.image else None,
        masked=bool(terms.mask),
        branches=terms.branches,
        continuous=terms.continuous,
        idles=idles,
    )


def observed(terms: GymTerms, states: Tensor) -> Tensor:
    """Turns states into a network's inputs, by unpacking the bytes of their image."""
    if not (image := terms.image):
        return states
    pixels = states[:, : image.words].view(torch.uint8)[:, : image.pixels].float()
    if image.brightest != 1:
        pixels.div_(image.brightest)
    return torch.cat([pixels, states[:, image.words :]], dim=1) if terms.plain_inputs else pixels


class GymEnvironments:
    """Steps its lanes on the host, and sends each round's outcome to the device in one copy."""

    relabels_in_place = False

    def __init__(self, task: GymTask, work: Assignment, device: torch.device) -> None:
        config, training, size = work.config, work.training, task.terms.state_size
        vectorised = task.vector_arguments is not None and training.envs > 1
        self._terms, self.shape = task.terms, gym_shape(task.terms, config, idles=vectorised)
        self.state = torch.zeros(training.envs, size, device=device)
        self._arrived = torch.zeros(training.envs, 2 * size + 3, device=device)
        self._following, next_state, figures = self._arrived.split([size, size, 3], dim=1)
        self._outcome = Outcome(next_state, *figures.unbind(1))
        steps = min(config.hindsight_steps, training.steps)
        self.only_copy = LocalCopies(task, 1) if task.one_copy else None
        self._hindsight = None
        if steps:  # It has a copy of its own if it may, since the lanes' may be in other processes.
            asked = self.only_copy or LocalCopies(task, 1)
            self._hindsight = Hindsight(task, self.state, steps, asked)
        self._lanes: Lanes
        if vectorised:
            self._lanes = VectorLanes(task, training)
        else:
            copies = self.only_copy or copies_of(task, training.envs, work.cores)
            self._lanes = CopyLanes(task, training, copies, self._hindsight)

    def begin_epoch(self, seed: int) -> None:
        if self._hindsight:
            self._hindsight.begin_epoch(seed)
        self.state.copy_(torch.from_numpy(self._lanes.begin_epoch(seed)))

    def lend_only_copy(self) -> None:
        """Frees it for other episodes. The next epoch plays its own again, as on resuming."""
        cast(CopyLanes, self._lanes).running = False

    def observe(self, states: Tensor) -> Tensor:
        return observed(self._terms, states)

    def advance(self, actions: Tensor, *, last: bool) -> None:
        arrivals = self._lanes.advance(actions.cpu().numpy())
        self._arrived.copy_(torch.from_numpy(np.concatenate(arrivals, axis=1, dtype=np.float32)))

    def step(self, actions: Tensor) -> Outcome:
        self.state.copy_(self._following)
        return self._outcome

    def relabel(self, recorded: Transitions, generator: Generator) -> Transitions:
        assert self._hindsight is not None
        return self._hindsight.draw(recorded, generator)

    def tensors(self) -> dict[str, Tensor]:
        lanes = {f"lanes.{name}": torch.from_numpy(a) for name, a in self._lanes.saved.items()}
        return lanes | (self._hindsight.tensors() if self._hindsight else {})

    def close(self) -> None:
        self._lanes.close()
        if self._hindsight:
            self._hindsight.close()
