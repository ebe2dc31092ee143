"""Runs an exported policy for a Gymnasium environment."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.wrappers import TimeLimit
from torch import Tensor

from trials.common.errors import InputError, shown
from trials.gym.actions import Actions, Mask, as_mask, scaling
from trials.gym.environments import gym_shape, observed
from trials.gym.making import Env, wrapped
from trials.gym.observations import CLIP, States
from trials.gym.recording import record
from trials.gym.spec import MASK, EnvironmentSpec, Part, Picture
from trials.rl.export.folder import ExportedPolicy, Manifest, manifest_part
from trials.rl.export.weights import read_exported

_EXAMPLE_ROWS = 3


def example_inputs(spec: EnvironmentSpec) -> dict[str, Tensor]:
    """Names the graph's inputs: the pictures, then the other parts, and then the mask."""
    pieces: list[Picture | Part] = [*(spec.image.pictures if spec.image else ()), *spec.parts]
    examples = {".".join(["observation", *map(str, p.path)]): _example(p) for p in pieces}
    return examples | ({MASK: torch.ones(_EXAMPLE_ROWS, spec.actions)} if spec.mask else {})


def _example(piece: Picture | Part) -> Tensor:
    if isinstance(piece, Picture):
        return torch.zeros(_EXAMPLE_ROWS, *piece.shape)
    if piece.counts:
        return torch.zeros(_EXAMPLE_ROWS, len(piece.counts), dtype=torch.int64)
    return torch.zeros(_EXAMPLE_ROWS, piece.size)


def traced_inputs(spec: EnvironmentSpec, given: Sequence[Tensor]) -> Tensor:
    columns, values = [], iter(given)
    if image := spec.image:
        layers = [_bytes(picture, next(values)) for picture in image.pictures]
        columns.append(torch.cat(layers, dim=3).flatten(1) / image.brightest)
    if spec.parts:
        parts = [_one_hot(p, next(values)) if p.counts else next(values) for p in spec.parts]
        rows = (torch.cat(parts, dim=1) - torch.tensor(spec.centre)) / torch.tensor(spec.scale)
        excess = (rows.abs() - CLIP).clamp(min=0).log1p()
        columns.append(rows.clamp(-CLIP, CLIP) + rows.sign() * excess)
    return torch.cat([*columns, *((mask > 0).float() for mask in values)], dim=1)


def _bytes(picture: Picture, values: Tensor) -> Tensor:
    axis = picture.rows_axis
    pixels = values.unsqueeze(-1).movedim((axis + 1, axis + 2), (1, 2)).flatten(3)
    return ((pixels - torch.tensor(picture.low)) * torch.tensor(picture.gain)).round().clamp(0, 255)


def _one_hot(part: Part, values: Tensor) -> Tensor:
    spans = [range(start, start + n) for start, n in zip(part.starts, part.counts, strict=True)]
    owners = torch.tensor([place for place, span in enumerate(spans) for _ in span])
    return (values[:, owners] == torch.tensor([value for span in spans for value in span])).float()


def traced_actions(spec: EnvironmentSpec, outputs: Tensor) -> Tensor:
    if not (vector := spec.vector):
        return outputs + spec.first_action
    centre, radius = map(torch.from_numpy, scaling(vector))
    values = (centre + radius * outputs).clamp(torch.tensor(vector.low), torch.tensor(vector.high))
    values = values if vector.dtype.startswith("float") else values.round().long()
    return values.reshape(-1, *vector.shape)


class GymPolicy(ExportedPolicy):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(folder, manifest)
        self._spec = spec = manifest_part(folder, EnvironmentSpec, manifest.section("gym"), "gym")
        self._subject, self._states, self._actions = spec.env, States(spec), Actions(spec)
        self._piece = spec.image.pictures[0] if spec.image else spec.parts[0]
        self._policy = read_exported(folder, manifest, lambda config: gym_shape(spec, config))

    def wrap(self, env: Env) -> Env:
        """Puts the study's limit of steps and its wrappers around one from `gymnasium.make`."""
        return wrapped(TimeLimit(env, self._spec.max_episode_steps), self._spec.wrappers)

    @torch.inference_mode()
    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the greedy action for an observation, or an array of them for a batch.

        All are in the environment's own form. A batch is a list, or what a vector environment
        gives. `action_mask` is the environment's mask, or the `info` that holds it.
        """
        try:
            if self._piece.path and isinstance(observation, np.ndarray) and observation.ndim > 1:
                observation = list(map(tuple, observation))  # Each row is one Tuple.
            count = self._batch_size(observation)
            rows = [observation] if count is None else observation
            states = self._states(rows, self._masks(observation, action_mask, count))
        except InputError:
            raise
        except (ValueError, TypeError, LookupError):
            wrap = ", from `policy.wrap(env)`" if self._spec.wrappers else ""
            raise InputError(
                f"observation is {shown(observation)}, which does not fit {self._spec.env}. Pass "
                f"one observation, as its `reset` or `step` returns it{wrap}, or a batch of them."
            ) from None
        actions = self._actions(
            self._policy(observed(self._spec, torch.from_numpy(states))).numpy()
        )
        return actions[0] if count is None else np.array(actions)

    def _batch_size(self, observation: Any) -> int | None:
        piece = self._piece
        if (
            isinstance(observation, list)
            and piece.path
            and isinstance(observation[0], Mapping | tuple)
        ):
            return len(observation)
        shape = np.shape(reduce(getitem, piece.path, observation))
        if piece.shape is None:  # An earlier format knows only how many numbers it has.
            assert isinstance(piece, Part)
            return None if math.prod(shape) == (len(piece.counts) or piece.size) else shape[0]
        return shape[0] if shape and shape[1:] == piece.shape else None

    def _masks(self, observation: Any, given: Any, count: int | None) -> list[Mask]:
        if not self._spec.mask or count is None:
            return [self._mask(observation, given)] if self._spec.mask else []
        if given is None:
            given = observation if self._spec.mask == "observation" else [None] * count
        rows = given.get(MASK, [None] * count) if isinstance(given, Mapping) else given
        return [self._mask(None, each) for each in rows]

    def record(self, path: str | Path, *, episodes: int = 1, seed: int = 0) -> list[float]:
        """Writes its play to a .gif or an .mp4 file, and returns each episode's return."""
        return record(self._spec, self.act, Path(path), range(seed, seed + episodes))

    def _mask(self, observation: Any, given: Any) -> Mask:
        spec = self._spec
        given = given.get(MASK) if isinstance(given, Mapping) else given
        if given is None and isinstance(observation, Mapping):
            given = observation.get(MASK)
        if given is not None:
            return as_mask(given, spec.mask_counts, MASK)
        source = "info" if spec.mask == "info" else "env.unwrapped.action_masks()"
        raise InputError(
            "action_mask is missing, and without it this policy may pick a forbidden action. Call "
            f"policy.act(observation, {source})."
        )

    def write_onnx(self, path: Path) -> None:
        from trials.rl.export.weights import write_graph

        def act(*given: torch.Tensor) -> torch.Tensor:
            return traced_actions(self._spec, self._policy(traced_inputs(self._spec, given)))

        write_graph(act, example_inputs(self._spec), path)
