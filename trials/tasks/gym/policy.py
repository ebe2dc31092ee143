"""Runs an exported policy for a Gymnasium environment."""

from pathlib import Path
from typing import Any

import torch

from trials.errors import InputError, shown
from trials.policy.folder import ExportedPolicy, Manifest, manifest_part
from trials.policy.weights import read_exported
from trials.tasks.gym.environments import gym_shape
from trials.tasks.gym.observations import Inputs
from trials.tasks.gym.terms import GymTerms
from trials.tasks.gym.traced_inputs import example_inputs, traced_inputs


class GymPolicy(ExportedPolicy):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(folder, manifest)
        self._terms = terms = manifest_part(folder, GymTerms, manifest.terms("gym"), "gym")
        self._subject, self._inputs = terms.env, Inputs(terms)
        self._policy = read_exported(folder, manifest, lambda config: gym_shape(terms, config))

    @torch.inference_mode()
    def act(self, observation: Any) -> int:
        """Returns the greedy action for one observation. Both are in the environment's own form."""
        try:
            inputs = self._inputs([observation])
        except (ValueError, TypeError, LookupError):
            raise InputError(
                f"observation is {shown(observation)}, which does not fit {self._terms.env}. Pass "
                "one observation, as its `reset` or `step` returns it."
            ) from None
        return int(self._policy(torch.from_numpy(inputs))) + self._terms.first_action

    def write_onnx(self, path: Path) -> None:
        from trials.policy.onnx import write_graph

        def act(*parts: torch.Tensor) -> torch.Tensor:
            return self._policy(traced_inputs(self._terms, parts)) + self._terms.first_action

        write_graph(act, example_inputs(self._terms.parts), path)
