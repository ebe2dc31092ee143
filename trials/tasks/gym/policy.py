"""Runs an exported policy for a Gymnasium environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from gymnasium.wrappers import TimeLimit

from trials.errors import InputError, shown
from trials.policy.folder import ExportedPolicy, Manifest, manifest_part
from trials.policy.weights import read_exported
from trials.tasks.gym.actions import Actions
from trials.tasks.gym.environments import gym_shape, observed
from trials.tasks.gym.making import Env, wrapped
from trials.tasks.gym.masks import Mask, as_mask
from trials.tasks.gym.observations import States
from trials.tasks.gym.terms import MASK, GymTerms
from trials.tasks.gym.tracing import example_inputs, traced_actions, traced_inputs


class GymPolicy(ExportedPolicy):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(folder, manifest)
        self._terms = terms = manifest_part(folder, GymTerms, manifest.terms("gym"), "gym")
        self._subject, self._states, self._actions = terms.env, States(terms), Actions(terms)
        self._policy = read_exported(folder, manifest, lambda config: gym_shape(terms, config))

    def wrap(self, env: Env) -> Env:
        """Puts the study's limit of steps and its wrappers around one from `gymnasium.make`."""
        return wrapped(TimeLimit(env, self._terms.max_episode_steps), self._terms.wrappers)

    @torch.inference_mode()
    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the greedy action for one observation. Both are in the environment's own form.

        `action_mask` is the environment's mask, or the `info` that holds it.
        """
        masks = [self._mask(observation, action_mask)] if self._terms.mask else []
        try:
            states = torch.from_numpy(self._states([observation], masks))
        except (ValueError, TypeError, LookupError):
            wrap = ", from `policy.wrap(env)`" if self._terms.wrappers else ""
            raise InputError(
                f"observation is {shown(observation)}, which does not fit {self._terms.env}. Pass "
                f"one observation, as its `reset` or `step` returns it{wrap}."
            ) from None
        return self._actions(self._policy(observed(self._terms, states)).numpy())[0]

    def _mask(self, observation: Any, given: Any) -> Mask:
        terms = self._terms
        given = given.get(MASK) if isinstance(given, Mapping) else given
        if given is None and isinstance(observation, Mapping):
            given = observation.get(MASK)
        if given is not None:
            return as_mask(given, terms.mask_counts, MASK)
        source = "info" if terms.mask == "info" else "env.unwrapped.action_masks()"
        raise InputError(
            "action_mask is missing, and without it this policy may pick a forbidden action. Call "
            f"policy.act(observation, {source})."
        )

    def write_onnx(self, path: Path) -> None:
        from trials.policy.onnx import write_graph

        def act(*given: torch.Tensor) -> torch.Tensor:
            return traced_actions(self._terms, self._policy(traced_inputs(self._terms, given)))

        write_graph(act, example_inputs(self._terms), path)
