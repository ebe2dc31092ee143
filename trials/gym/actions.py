"""Describes an action space, and turns an agent's outputs into that space's own actions."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from trials.common.errors import InputError, shown
from trials.gym.making import Env
from trials.gym.spec import MASK, ActionVector, EnvironmentSpec, MaskSource

_MOST_ACTIONS = 20_000

Mask = NDArray[np.bool_]
_METHOD = "action_masks"
_NAMES = {
    "info": f'info["{MASK}"]',
    "method": f"{_METHOD}()",
    "observation": f'observation["{MASK}"]',
}


def mask_source(env: Env, observation: Any, info: dict[str, Any]) -> MaskSource | None:
    if env.has_wrapper_attr(_METHOD):
        return "method"
    if isinstance(observation, Mapping) and getattr(observation.get(MASK), "ndim", 0) == 1:
        return "observation"
    return "info" if MASK in info else None


def as_mask(given: Any, counts: Sequence[int], name: str) -> Mask:
    """Checks a mask for choices among these `counts`. It may come as one array for each."""
    try:
        nested = len(counts) > 1 and len(given) == len(counts) and np.ndim(given[0])
        mask: Mask = np.array(np.concatenate(given) if nested else given, float).ravel() > 0
    except (TypeError, ValueError):
        mask = np.zeros(0, bool)
    if len(mask) != sum(counts):
        raise InputError(
            f"{name} is {shown(given)}. Give {sum(counts)} values, with 1 for each allowed action."
        )
    if not (mask.any() if len(counts) == 1 else _each_has_one(mask, counts)):
        raise InputError(f"{name} allows no action. Allow one, or end the episode.")
    return mask


def _each_has_one(mask: Mask, counts: Sequence[int]) -> bool:
    return bool(np.logical_or.reduceat(mask, np.cumsum((0, *counts[:-1]))).all())


class MaskReader:
    def __init__(self, env: Env, source: MaskSource, counts: Sequence[int]) -> None:
        self._env, self._source, self._counts = env, source, counts

    def __call__(self, observation: Any, info: dict[str, Any], *, ended: bool) -> Mask:
        try:
            if self._source == "method":
                given = self._env.get_wrapper_attr(_METHOD)
                given = given() if callable(given) else given
            elif (given := (info if self._source == "info" else observation).get(MASK)) is None:
                raise InputError(
                    f"{_NAMES[self._source]} is missing. Give it from `reset` and from every "
                    "`step`, or set task.action_mask to false."
                )
            return as_mask(given, self._counts, _NAMES[self._source])
        except Exception:
            if ended:  # No action follows, and many environments then have no mask to give.
                return np.ones(sum(self._counts), bool)
            raise


_LARGEST = float(np.finfo(np.float32).max)


def action_spec(space: spaces.Space[Any]) -> dict[str, Any]:
    """Returns the fields of `EnvironmentSpec` that describe the space."""
    count, first, vector = 0, 0, None
    if isinstance(space, spaces.Discrete):
        count, first = (int(space.n) if space.n > 1 else 0), int(space.start)
    elif isinstance(space, spaces.Box):
        low, high = (
            each.astype(float).clip(-_LARGEST, _LARGEST) for each in (space.low, space.high)
        )
        if space.dtype in (np.int32, np.int64, np.uint32, np.uint64):
            # Gymnasium stores a missing bound of these as the largest number of their type.
            largest = np.iinfo(cast(Any, space.dtype)).max - 2
            low = np.where(low <= -largest, -_LARGEST, low)
            high = np.where(high >= largest, _LARGEST, high)
        count, vector = low.size, _vector(space, low, high)
        vector = vector.model_copy(update={"widest": _LARGEST / 2})
    elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        counts: Any = getattr(space, "nvec", np.full(space.shape, 2))
        starts = np.zeros_like(counts) + getattr(space, "start", 0)
        count = int(counts.sum())
        vector = _vector(space, starts, starts + counts - 1, counts.ravel().tolist())
    if not 0 < count <= _MOST_ACTIONS:
        raise InputError(
            f"its action space is {shown(space)}. Use Discrete, MultiDiscrete, MultiBinary or Box, "
            f"with 2 to {_MOST_ACTIONS:,} actions in all."
        )
    return {"actions": count, "first_action": first, "vector": vector}


def _vector(space: spaces.Space[Any], low: Any, high: Any, counts: Any = ()) -> ActionVector:
    low, high = low.ravel().tolist(), high.ravel().tolist()
    return ActionVector(
        shape=space.shape or (), dtype=str(space.dtype), low=low, high=high, counts=counts
    )


def scaling(vector: ActionVector) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns the action that an output of 0 stands for, and what each unit of output adds."""
    low, high = np.array(vector.low), np.array(vector.high)
    if vector.counts:
        return low.astype(np.float32), np.ones(len(low), np.float32)
    bounded = high - low < vector.widest
    centre = np.where(bounded, (low + high) / 2, np.clip(0, low, high))
    return centre.astype(np.float32), np.where(bounded, (high - low) / 2, 1).astype(np.float32)


class Actions:
    """Turns outputs, with a row for each environment, into a list of actions."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._first, self._vector = spec.first_action, spec.vector
        if vector := spec.vector:
            self._centre, self._radius = scaling(vector)
            self._bounds = np.array([vector.low, vector.high])
            self._whole = np.dtype(vector.dtype).kind != "f"

    def __call__(self, outputs: NDArray[Any]) -> list[Any]:
        if self._vector is None:
            return [int(each) + self._first for each in outputs.ravel().tolist()]
        values = self._centre + self._radius * outputs
        # Unlike `clip`, these also put a diverged network's NaN within the bounds.
        values = np.fmin(np.fmax(values, self._bounds[0]), self._bounds[1])
        values = (np.rint(values) if self._whole else values).astype(self._vector.dtype)
        return list(values.reshape(len(values), *self._vector.shape))

    def allows(self, mask: NDArray[np.bool_] | None, output: NDArray[Any]) -> bool:
        firsts = np.cumsum((0, *self._vector.counts[:-1])) if self._vector else 0
        return mask is None or bool(mask[firsts + output.astype(int)].all())
