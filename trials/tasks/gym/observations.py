"""Turns observations into rows of numbers, from a description that a policy can be saved with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trials.tasks.gym.terms import GymTerms, Part

CLIP = 10.0


def flatten(parts: Sequence[Part], observations: Sequence[Any]) -> NDArray[np.float32]:
    """Returns the observations as rows, shaped [observations, the sum of the parts' sizes]."""
    columns = []
    for part in parts:
        values = observations
        for key in part.path:
            values = [each[key] for each in values]
        if part.counts:
            offsets = np.cumsum((0, *part.counts[:-1])) - part.starts
            places = np.reshape(values, (len(values), len(part.counts))) + offsets
            columns.append(np.zeros((len(values), part.size), np.float32))
            np.put_along_axis(columns[-1], places, 1, axis=1)
        else:
            columns.append(np.array(values, np.float32).reshape(len(values), part.size))
    return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


class Inputs:
    """Flattens and scales observations into a network's inputs."""

    def __init__(self, terms: GymTerms) -> None:
        self._parts = terms.parts
        self._centre = np.array(terms.centre, np.float32)
        self._scale = np.array(terms.scale, np.float32)

    def __call__(self, observations: Sequence[Any]) -> NDArray[np.float32]:
        rows = (flatten(self._parts, observations) - self._centre) / self._scale
        # Nothing is lost far outside what random play saw, but nothing grows without bound there.
        if not np.abs(rows).max() <= CLIP:
            excess = np.log1p(np.maximum(np.abs(rows) - CLIP, 0))
            return np.clip(rows, -CLIP, CLIP) + np.sign(rows) * excess
        return rows
