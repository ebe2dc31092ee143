"""An exported policy for a Gymnasium environment."""

from pathlib import Path
from typing import Any

import torch

from trials.errors import InputError, shown
from trials.policy.folder import Manifest
from trials.policy.weights import read_exported
from trials.tasks.gym.environments import gym_shape
from trials.tasks.gym.observations import Inputs


class GymPolicy:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        terms = manifest.gym
        assert terms is not None
        self._terms, self._inputs = terms, Inputs(terms)
        self._policy = read_exported(folder, manifest, lambda: gym_shape(terms, manifest.params))
        self.result = manifest.result
        """The result of the study that made it; None if it was never tested."""

    @torch.inference_mode()
    def act(self, observation: Any) -> int:
        """The greedy action for one observation, as the environment gives and takes them."""
        try:
            inputs = self._inputs([observation])
        except (ValueError, TypeError, LookupError):
            raise InputError(
                f"observation is {shown(observation)}, which does not fit {self._terms.env}. Pass "
                "one observation, as its `reset` or `step` returns it."
            ) from None
        return int(self._policy(torch.from_numpy(inputs))) + self._terms.first_action
