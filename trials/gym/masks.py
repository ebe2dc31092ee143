"""Finds and reads an environment's action mask."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trials.common.errors import InputError, shown
from trials.gym.making import Env
from trials.gym.spec import MASK, MaskSource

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
