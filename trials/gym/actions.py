"""Describes an action space, and turns an agent's outputs into that space's own actions."""

from typing import Any, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from trials.common.errors import InputError, shown
from trials.gym.spec import ActionVector, EnvironmentSpec

_MOST_ACTIONS = 20_000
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
